/* Rows without a target take part in the split, so that every tokenizer and length holds out the same rows. */
#include "trainer/data/split.h"

#include <math.h>
#include <xxhash.h>

#include "trainer/data/rows.h"

struct RowSplitter {
    SplitRules rules;
    size_t block_length;
    RowOutput *const *outputs;
    const char *beside;
    FILE *spool; /* each Piece, then its tokens */
    int64_t pieces;
    GArray *ids; /* int32_t: running text that does not fill a block yet; later, the piece that was read back */
};

/* Knuth's selection sampling: each in turn is taken with the chance wanted / left. */
typedef struct {
    int64_t seed, purpose;
    int64_t wanted, left;
} Sampler;

enum {
    PURPOSE_SPLIT = N_PARTS /* a part's number is the purpose of its sample */
};

static bool sampler_takes_next(Sampler *sampler)
{
    g_assert(sampler->left > 0);

    int64_t counter[] = {sampler->seed, sampler->purpose, sampler->left};
    bool takes = (int64_t)(XXH3_64bits(counter, sizeof counter) % sampler->left) < sampler->wanted;

    sampler->wanted -= takes;
    sampler->left--;
    return takes;
}

static bool fail_spool(const char *beside, GError **error)
{
    return fail_errno(error, "cannot keep rows beside %s", beside);
}

RowSplitter *row_splitter_new(const SplitRules *rules, int block_length, RowOutput *const *outputs, const char *beside,
                              GError **error)
{
    RowSplitter splitter = {*rules, block_length, outputs, beside, open_spool(beside)};

    if (!splitter.spool) {
        fail_spool(beside, error);
        return NULL;
    }
    splitter.ids = g_array_sized_new(false, false, sizeof(int32_t), 1);
    return g_memdup2(&splitter, sizeof splitter);
}

void row_splitter_free(RowSplitter *splitter)
{
    if (!splitter)
        return;
    fclose(splitter->spool);
    g_array_unref(splitter->ids);
    g_free(splitter);
}

static bool put_piece(RowSplitter *splitter, Piece piece, const void *ids, GError **error)
{
    splitter->pieces++;
    return (fwrite(&piece, sizeof piece, 1, splitter->spool) == 1 &&
            fwrite(ids, sizeof(int32_t), piece.length, splitter->spool) == (size_t)piece.length) ||
           fail_spool(splitter->beside, error);
}

static bool end_block(RowSplitter *splitter, GError **error)
{
    Piece block = {PIECE_BLOCK, (int)splitter->ids->len};
    bool is_put = block.length == 0 || put_piece(splitter, block, splitter->ids->data, error);

    row_output_counts(splitter->outputs[PART_MAIN])->read += block.length > 0;
    g_array_set_size(splitter->ids, 0);
    return is_put;
}

bool row_splitter_add(RowSplitter *splitter, Piece piece, const int32_t *ids, GError **error)
{
    if (piece.kind != PIECE_STRETCH)
        return end_block(splitter, error) && put_piece(splitter, piece, ids, error);
    for (size_t done = 0, run; done < (size_t)piece.length; done += run) {
        run = MIN(piece.length - done, splitter->block_length - splitter->ids->len);
        if (g_array_append_vals(splitter->ids, ids + done, run)->len == splitter->block_length &&
            !end_block(splitter, error))
            return false;
    }
    return true;
}

static bool get_piece(RowSplitter *splitter, Piece *piece, GError **error)
{
    if (fread(piece, sizeof *piece, 1, splitter->spool) != 1)
        return fail_spool(splitter->beside, error);
    g_array_set_size(splitter->ids, piece->length);
    return fread(splitter->ids->data, sizeof(int32_t), piece->length, splitter->spool) == (size_t)piece->length ||
           fail_spool(splitter->beside, error);
}

typedef bool (*PieceVisitor)(RowSplitter *splitter, Part part, Piece piece, Sampler *samples, GError **error);

static bool visit_pieces(RowSplitter *splitter, PieceVisitor visit, Sampler *samples, GError **error)
{
    /* Rounded up, but 0.07 of 100 is 7, whatever its last bit. */
    double held_out = ceil(splitter->rules.held_out_fraction * (double)splitter->pieces * (1 - 1e-14));
    Sampler split = {splitter->rules.seed, PURPOSE_SPLIT, (int64_t)held_out, splitter->pieces};

    if (fseek(splitter->spool, 0, SEEK_SET) != 0)
        return fail_spool(splitter->beside, error);
    for (Piece piece; split.left > 0;)
        if (!get_piece(splitter, &piece, error) ||
            !visit(splitter, sampler_takes_next(&split) ? PART_HELD_OUT : PART_MAIN, piece, samples, error))
            return false;
    return true;
}

static bool count_usable(RowSplitter *splitter, Part part, Piece piece, Sampler *samples, GError **error)
{
    samples[part].left += piece.kind != PIECE_NO_TARGET;
    return true;
}

static bool write_if_sampled(RowSplitter *splitter, Part part, Piece piece, Sampler *samples, GError **error)
{
    RowCounts *counts = row_output_counts(splitter->outputs[part]);

    if (part == PART_HELD_OUT) {
        row_output_counts(splitter->outputs[PART_MAIN])->dropped[DROP_VALIDATION]++;
        counts->read++;
    }
    if (!splitter->rules.max_rows || piece.kind == PIECE_NO_TARGET || sampler_takes_next(&samples[part]))
        return row_output_add(splitter->outputs[part], piece, (const int32_t *)splitter->ids->data, error);
    counts->dropped[DROP_MAX_ROWS]++;
    return true;
}

bool row_splitter_finish(RowSplitter *splitter, GError **error)
{
    Sampler samples[N_PARTS];

    for (Part part = 0; part < N_PARTS; part++)
        samples[part] = (Sampler){splitter->rules.seed, part, splitter->rules.max_rows};
    return end_block(splitter, error) &&
           (!splitter->rules.max_rows || visit_pieces(splitter, count_usable, samples, error)) &&
           visit_pieces(splitter, write_if_sampled, samples, error);
}
