/* Rows without a target take part in the split, so that every tokenizer and length holds out the same rows. */
#include "trainer/data/split.h"

#include <math.h>
#include <xxhash.h>

#include "trainer/data/rows.h"

struct Draw {
    DrawRules rules;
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
} Lottery;

enum {
    PURPOSE_SPLIT = N_PARTS /* a part's number is the purpose of its sample */
};

static bool lottery_takes_next(Lottery *lottery)
{
    g_assert(lottery->left > 0);

    int64_t ticket[] = {lottery->seed, lottery->purpose, lottery->left};
    bool takes = (int64_t)(XXH3_64bits(ticket, sizeof ticket) % lottery->left) < lottery->wanted;

    lottery->wanted -= takes;
    lottery->left--;
    return takes;
}

static bool fail_spool(const char *beside, GError **error)
{
    return fail_errno(error, "cannot keep rows beside %s", beside);
}

Draw *draw_new(const DrawRules *rules, int block_length, RowOutput *const *outputs, const char *beside, GError **error)
{
    Draw draw = {*rules, block_length, outputs, beside, open_spool(beside)};

    if (!draw.spool) {
        fail_spool(beside, error);
        return NULL;
    }
    draw.ids = g_array_sized_new(false, false, sizeof(int32_t), 1);
    return g_memdup2(&draw, sizeof draw);
}

void draw_free(Draw *draw)
{
    if (!draw)
        return;
    fclose(draw->spool);
    g_array_unref(draw->ids);
    g_free(draw);
}

static bool put_piece(Draw *draw, Piece piece, const void *ids, GError **error)
{
    draw->pieces++;
    return (fwrite(&piece, sizeof piece, 1, draw->spool) == 1 &&
            fwrite(ids, sizeof(int32_t), piece.length, draw->spool) == (size_t)piece.length) ||
           fail_spool(draw->beside, error);
}

static bool end_block(Draw *draw, GError **error)
{
    Piece block = {PIECE_BLOCK, (int)draw->ids->len};
    bool is_put = block.length == 0 || put_piece(draw, block, draw->ids->data, error);

    row_output_counts(draw->outputs[PART_MAIN])->read += block.length > 0;
    g_array_set_size(draw->ids, 0);
    return is_put;
}

bool draw_add(Draw *draw, Piece piece, const int32_t *ids, GError **error)
{
    if (piece.kind != PIECE_STRETCH)
        return end_block(draw, error) && put_piece(draw, piece, ids, error);
    for (size_t done = 0, run; done < (size_t)piece.length; done += run) {
        run = MIN(piece.length - done, draw->block_length - draw->ids->len);
        if (g_array_append_vals(draw->ids, ids + done, run)->len == draw->block_length && !end_block(draw, error))
            return false;
    }
    return true;
}

static bool get_piece(Draw *draw, Piece *piece, GError **error)
{
    if (fread(piece, sizeof *piece, 1, draw->spool) != 1)
        return fail_spool(draw->beside, error);
    g_array_set_size(draw->ids, piece->length);
    return fread(draw->ids->data, sizeof(int32_t), piece->length, draw->spool) == (size_t)piece->length ||
           fail_spool(draw->beside, error);
}

typedef bool (*PieceVisitor)(Draw *draw, Part part, Piece piece, Lottery *samples, GError **error);

static bool visit_pieces(Draw *draw, PieceVisitor visit, Lottery *samples, GError **error)
{
    /* Rounded up, but 0.07 of 100 is 7, whatever its last bit. */
    double held_out = ceil(draw->rules.held_out_fraction * (double)draw->pieces * (1 - 1e-14));
    Lottery split = {draw->rules.seed, PURPOSE_SPLIT, (int64_t)held_out, draw->pieces};

    if (fseek(draw->spool, 0, SEEK_SET) != 0)
        return fail_spool(draw->beside, error);
    for (Piece piece; split.left > 0;)
        if (!get_piece(draw, &piece, error) ||
            !visit(draw, lottery_takes_next(&split) ? PART_HELD_OUT : PART_MAIN, piece, samples, error))
            return false;
    return true;
}

static bool count_usable(Draw *draw, Part part, Piece piece, Lottery *samples, GError **error)
{
    samples[part].left += piece.kind != PIECE_NO_TARGET;
    return true;
}

static bool deal(Draw *draw, Part part, Piece piece, Lottery *samples, GError **error)
{
    RowCounts *counts = row_output_counts(draw->outputs[part]);

    if (part == PART_HELD_OUT) {
        row_output_counts(draw->outputs[PART_MAIN])->dropped[DROP_VALIDATION]++;
        counts->read++;
    }
    if (!draw->rules.max_rows || piece.kind == PIECE_NO_TARGET || lottery_takes_next(&samples[part]))
        return row_output_add(draw->outputs[part], piece, (const int32_t *)draw->ids->data, error);
    counts->dropped[DROP_MAX_ROWS]++;
    return true;
}

bool draw_finish(Draw *draw, GError **error)
{
    Lottery samples[N_PARTS];

    for (Part part = 0; part < N_PARTS; part++)
        samples[part] = (Lottery){draw->rules.seed, part, draw->rules.max_rows};
    return end_block(draw, error) && (!draw->rules.max_rows || visit_pieces(draw, count_usable, samples, error)) &&
           visit_pieces(draw, deal, samples, error);
}
