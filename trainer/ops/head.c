/* The output head. It is fused with the loss, so that the logits of a whole batch never exist at once. */
#include "trainer/ops/head.h"

/* Enough for the matmuls to run at full speed; GPT-2's logits for as many take 50 MB in bf16. */
#define HEAD_CHUNK_TOKENS 512
/* Each chunk reads and writes the head's whole gradient, which would take a GPU longer than the matmul. */
#define GPU_HEAD_CHUNK_TOKENS 4096
/* In elements. A GPU's fast matmuls need aligned rows, whatever the size of the vocabulary. */
#define LOGITS_ALIGNMENT 64

/* Fewer tokens than this share of a chunk are not worth skipping, which takes one more trip through the head. */
#define BLOCKS_A_CHUNK 8

/* How many tokens from `first` on, at most `most`, lie in blocks that all have a target, or all have none. */
static int64_t count_alike(const int32_t *targets, int64_t first, int64_t most, int64_t block, bool scored)
{
    for (int64_t count = 0; targets && count < most; count += block) {
        bool has_target = false;

        for (int64_t i = count; i < MIN(count + block, most); i++)
            has_target |= targets[first + i] != NO_TARGET;
        if (has_target != scored)
            return count;
    }
    return targets || scored ? most : 0;
}

static void zero_unless_accumulated(Tape *t, Matrix m)
{
    if (m.data && m.rows > 0 && !m.accumulate && !t->skipping)
        t->device->zero(t->device, m.data, m.rows * m.stride * type_bytes(m.type));
}

/* Returns the next token that is worth scoring. */
static int64_t skip_unscored(Tape *t, int64_t first, int64_t tokens, int64_t block, Matrix dx)
{
    int64_t count = count_alike(t->pass.host_targets, first, tokens - first, block, false);

    if (dx.data)
        zero_unless_accumulated(t, matrix_rows(dx, first, count));
    return first + count;
}

/*
 * A conversation's turns are shorter than a block, so its scored tokens are gathered instead. A tape that has room for
 * that takes it in every pass, because a pass must ask for the buffers that were measured.
 */
HeadChunks head_chunks_begin(Tape *t, const Linear *layer, Tensor *x)
{
    const int32_t *places = t->pass.scored_places;
    Matrix dx = t->pass.training ? tensor_gradient(t, x) : (Matrix){0};
    Matrix scored = t->gathers ? tape_take_matrix(t, x->value.type, t->pass.n_scored, x->value.columns) : (Matrix){0};
    Matrix dscored = t->gathers && dx.data ? tape_take_matrix(t, dx.type, scored.rows, scored.columns) : (Matrix){0};
    int64_t tokens = MIN(t->on_gpu ? GPU_HEAD_CHUNK_TOKENS : HEAD_CHUNK_TOKENS, t->token_capacity);
    int64_t classes = layer->weight->rows, stride = round_up(classes, LOGITS_ALIGNMENT);
    void *room = tape_take(t, tokens * stride * type_bytes(t->compute_type));
    HeadChunks chunks = {layer,
                         places ? scored : x->value,
                         places ? dscored : dx,
                         tokens,
                         .logits = matrix_columns(matrix_dense(room, t->compute_type, tokens, stride), 0, classes),
                         .whole_dx = dx,
                         .gathered = {scored.data, dscored.data}};

    if (places)
        LAUNCH(t, embed, &(EmbedArgs){x->value, scored, places});
    chunks.weight = weight_values(t, layer->weight, t->compute_type);
    chunks.bias = optional_floats(t, layer->bias).data;
    return chunks;
}

Matrix head_chunk_logits(Tape *t, const HeadChunks *chunks, int64_t first, int64_t count)
{
    Matrix logits = matrix_rows(chunks->logits, 0, count);

    LAUNCH(t, matmul,
           &(MatmulArgs){matrix_rows(chunks->x, first, count), chunks->weight, logits, .b_transposed = true,
                         .bias = chunks->bias});
    return logits;
}

void head_chunk_backward(Tape *t, const HeadChunks *chunks, int64_t first, Matrix dlogits)
{
    matmul_backward(t, chunks->layer, matrix_rows(chunks->x, first, dlogits.rows), dlogits,
                    matrix_rows(chunks->dx, first, dlogits.rows));
}

void head_chunks_end(Tape *t, const HeadChunks *chunks)
{
    Matrix dx = chunks->whole_dx;

    if (t->pass.scored_places && dx.data) {
        zero_unless_accumulated(t, dx);
        dx.accumulate = true;
        LAUNCH(t, embed_backward, &(EmbedArgs){dx, chunks->dx, t->pass.scored_places});
    }
    tape_release(t, chunks->logits.data);
    tape_release(t, chunks->gathered[0]);
    tape_release(t, chunks->gathered[1]);
}

/* The logits are those of the tokens from `first` on, and the targets those of all. */
static void apply_loss(Tape *t, int64_t first, CrossEntropyArgs args)
{
    const ValueTargets *targets = t->pass.value_targets;

    /* A pass that is only measured has no targets to point into. */
    if (t->skipping)
        return;
    args.targets += first;
    if (targets)
        LAUNCH(t, value_loss, &(ValueLossArgs){args, targets->loss, targets->values + first * args.logits.columns});
    else
        LAUNCH(t, cross_entropy, &args);
}

void head_loss(Tape *t, const Linear *layer, Tensor *x, const int32_t *targets)
{
    HeadChunks chunks = head_chunks_begin(t, layer, x);
    Score *row_scores = tape_take(t, chunks.tokens * sizeof(Score));
    int64_t tokens = chunks.x.rows, block = MAX(chunks.tokens / BLOCKS_A_CHUNK, 1);
    int64_t first = skip_unscored(t, 0, tokens, block, chunks.dx);

    while (first < tokens && (first == 0 || !t->skipping)) {
        int64_t count = count_alike(t->pass.host_targets, first, MIN(chunks.tokens, tokens - first), block, true);
        Matrix logits = head_chunk_logits(t, &chunks, first, count);

        apply_loss(
            t, first,
            (CrossEntropyArgs){logits, targets, t->pass.training ? t->pass.loss_scale : 0, row_scores, t->pass.score});
        if (t->pass.training)
            head_chunk_backward(t, &chunks, first, logits);
        first = skip_unscored(t, first + count, tokens, block, chunks.dx);
    }
    tape_release(t, row_scores);
    head_chunks_end(t, &chunks);
}
