/* Attention on the tape, with a key-value cache for inference. */
#include "trainer/ops/inference.h"
#include "trainer/ops/ops.h"
#include "trainer/ops/pairs.h"

static Matrix take_for_keys(Tape *t, Matrix like)
{
    void *room = tape_take(t, 2 * t->token_capacity * like.columns * type_bytes(like.type));

    return matrix_dense(room, like.type, t->pass.pairs->key_rows.tokens, like.columns);
}

static Matrix gather_keys(Tape *t, Matrix of_tokens)
{
    Matrix keys = take_for_keys(t, of_tokens);

    LAUNCH(t, embed, &(EmbedArgs){of_tokens, keys, t->pass.pairs->key_tokens});
    return keys;
}

static void sum_key_gradients(Tape *t, Matrix of_keys, Matrix of_tokens)
{
    LAUNCH(t, embed, &(EmbedArgs){of_keys, of_tokens, t->pass.pairs->own_keys});
    of_tokens.accumulate = true;
    LAUNCH(t, embed, &(EmbedArgs){of_keys, of_tokens, t->pass.pairs->shared_keys});
    tape_release(t, of_keys.data);
}

/* The copies are made again on the way back, which costs less than keeping them. */
static void attend_in_pairs(Tape *t, const AttentionArgs *args, bool is_backward)
{
    AttentionArgs whole = *args;

    whole.key_rows = &t->pass.pairs->key_rows;
    whole.k = gather_keys(t, args->k);
    whole.v = gather_keys(t, args->v);
    if (is_backward) {
        whole.dk = take_for_keys(t, args->dk);
        whole.dv = take_for_keys(t, args->dv);
        LAUNCH(t, attention_backward, &whole);
        sum_key_gradients(t, whole.dk, args->dk);
        sum_key_gradients(t, whole.dv, args->dv);
    } else {
        LAUNCH(t, attention, &whole);
    }
    tape_release(t, whole.k.data);
    tape_release(t, whole.v.data);
}

static void attend_backward(Tape *t, TapeNode *node)
{
    AttentionArgs *args = &node->attention.args;
    const int64_t *first_columns = node->attention.first_columns;

    for (int i = 0; i < 3; i++)
        g_assert(!node->inputs[i]->gradient.data);
    for (int i = 0; i < 3; i++)
        tensor_gradient(t, node->inputs[i]);
    /* The queries and keys may have been computed again, elsewhere. */
    args->q = matrix_columns(node->inputs[0]->value, first_columns[0], args->q.columns);
    args->k = matrix_columns(node->inputs[1]->value, first_columns[1], args->k.columns);
    args->dy = node->output.gradient;
    args->dq = matrix_columns(node->inputs[0]->gradient, first_columns[0], args->q.columns);
    args->dk = matrix_columns(node->inputs[1]->gradient, first_columns[1], args->k.columns);
    args->dv = matrix_columns(node->inputs[2]->gradient, first_columns[2], args->v.columns);
    args->bias = optional_floats(t, node->attention.bias);
    if (node->attention.bias)
        args->dbias = weight_gradient_zeroed(t, node->attention.bias);
    if (t->pass.pairs)
        attend_in_pairs(t, args, true);
    else
        LAUNCH(t, attention_backward, args);
}

/* Puts the new tokens in the next part of the cache, and returns that part. */
static Matrix remember(Tape *t, Matrix added, const Sequence *sequence)
{
    Inference *inference = t->pass.inference;
    Matrix all = matrix_dense((void *)((uintptr_t)inference->cache + inference->cache_bytes), added.type,
                              sequence->so_far.tokens, added.columns);

    inference->cache_bytes += round_up(all.rows * all.columns * (int64_t)type_bytes(all.type), MATRIX_ALIGNMENT);
    if (sequence->n_places > 0)
        LAUNCH(t, embed,
               &(EmbedArgs){all, matrix_rows(added, 0, sequence->n_places), sequence->places, .scatters = true});
    for (int i = 0; i < sequence->n_copies; i++) {
        CacheCopy copy = sequence->copies[i];

        LAUNCH(t, add_dropout,
               &(AddDropoutArgs){.x = matrix_rows(all, copy.from, copy.count),
                                 .y = matrix_rows(all, copy.to, copy.count)});
    }
    return all;
}

/* Texts that attend to themselves in both directions come whole, and need no cache. */
static void recall_keys(Tape *t, AttentionArgs *args)
{
    const Sequence *sequences = t->pass.inference->sequences;
    const Sequence *sequence = sequences + (sequences->added != args->key_rows);

    if (sequence->added != args->key_rows || (!args->shape.causal && args->key_rows == args->query_rows))
        return;
    args->key_rows = &sequence->so_far;
    args->k = remember(t, args->k, sequence);
    args->v = remember(t, args->v, sequence);
}

Tensor *attend(Tape *t, const Attention *attention, Heads q, Heads k, Heads v, const Rows *query_rows,
               const Rows *key_rows)
{
    int64_t width = attention->shape.heads * attention->head_width;
    int64_t key_width = attention->shape.key_heads * attention->head_width;
    TapeNode *node = tape_record(t, attend_backward, t->compute_type, query_rows->tokens, width, query_rows);
    const Heads inputs[] = {q, k, v};

    for (int i = 0; i < 3; i++) {
        node->inputs[i] = inputs[i].tensor;
        node->attention.first_columns[i] = inputs[i].first_column;
        inputs[i].tensor->is_read_backward = true;
    }
    node->output.is_read_backward = true;
    t->widest_head = MAX(t->widest_head, attention->head_width);
    if (t->pass.training)
        node->saved = tape_take(t, t->token_capacity * attention->shape.heads * ATTENTION_STATS * sizeof(float));
    node->attention.bias = attention->bias;
    node->attention.args = (AttentionArgs){.shape = attention->shape,
                                           .query_rows = query_rows,
                                           .key_rows = key_rows,
                                           .q = matrix_columns(q.tensor->value, q.first_column, width),
                                           .k = matrix_columns(k.tensor->value, k.first_column, key_width),
                                           .v = matrix_columns(v.tensor->value, v.first_column, key_width),
                                           .y = node->output.value,
                                           .bias = optional_floats(t, attention->bias),
                                           .dropout = tape_dropout(t, attention->dropout),
                                           .buckets = attention->buckets,
                                           .stats = node->saved};
    if (t->pass.inference)
        recall_keys(t, &node->attention.args);
    if (t->pass.pairs)
        attend_in_pairs(t, &node->attention.args, false);
    else
        LAUNCH(t, attention, &node->attention.args);
    return &node->output;
}

Tensor *self_attention(Tape *t, const Attention *attention, Tensor *qkv, const Rows *rows)
{
    int64_t keys = attention->shape.heads * attention->head_width;
    int64_t values = keys + attention->shape.key_heads * attention->head_width;

    return attend(t, attention, (Heads){qkv, 0}, (Heads){qkv, keys}, (Heads){qkv, values}, rows, rows);
}
