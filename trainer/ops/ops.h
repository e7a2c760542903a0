/*
 * The operations that models are made of. As under PyTorch's autocast, embeddings and residual sums are fp32, and
 * what goes into or comes out of a matmul has the tape's compute type.
 */
#pragma once

#include "trainer/ops/tape.h"

/* Looks up the rows `ids` (on the device, one for each token) of a table. */
Tensor *embed(Tape *t, Weight *table, const int32_t *ids, const Rows *rows);
Tensor *linear(Tape *t, const Linear *layer, Tensor *x);
/* Gathers token `places[i]` (on the device) of x for each row i of `picked`, whose rows are one token long. */
Tensor *pick_tokens(Tape *t, Tensor *x, const int32_t *places, const Rows *picked);
/* The fp32 mean of the tokens of each row of x, for the same row of `pooled`, whose rows are one token long. */
Tensor *mean_pool(Tape *t, Tensor *x, const Rows *pooled);

/* The result has the compute type, for a matmul. */
Tensor *layer_norm(Tape *t, const Norm *norm, Tensor *x);
/* The result stays fp32, to go on as the residual. Matmuls take it through to_compute_type(). */
Tensor *layer_norm_fp32(Tape *t, const Norm *norm, Tensor *x);
/* Returns x itself if it has that type. */
Tensor *to_compute_type(Tape *t, Tensor *x);
Tensor *scale_by(Tape *t, Tensor *x, float factor);

/* activation(x) * factor; the factor may be NULL. */
Tensor *activate_gated(Tape *t, Activation activation, Tensor *x, Tensor *factor);

static inline Tensor *activate(Tape *t, Activation activation, Tensor *x)
{
    return activate_gated(t, activation, x, NULL);
}

/* activation(first half of x's columns) * second half */
Tensor *activate_halves(Tape *t, Activation activation, Tensor *x);

/*
 * Rotary position embedding of the first `heads` heads of x, in place: x is the result of a linear layer, which nothing
 * else may use. Returns x.
 */
Tensor *apply_rope(Tape *t, const Rope *rope, Tensor *x, int heads, const Rows *rows);
/* An RMS norm of each head, and then RoPE. The result can go to tape_recompute_later(). */
Tensor *normalize_and_rotate(Tape *t, const Norm *norm, const Rope *rope, Tensor *x);

/* residual + dropout(x) * factor; the residual may be NULL, and the factor 0 for none. */
Tensor *add_scaled_dropout(Tape *t, Tensor *residual, Tensor *x, float factor, double probability, const Rows *rows);

static inline Tensor *add_dropout(Tape *t, Tensor *residual, Tensor *x, double probability, const Rows *rows)
{
    return add_scaled_dropout(t, residual, x, 0, probability, rows);
}

static inline Tensor *add(Tape *t, Tensor *a, Tensor *b)
{
    return add_dropout(t, a, b, 0, NULL);
}

static inline Tensor *dropout(Tape *t, Tensor *x, double probability, const Rows *rows)
{
    return add_dropout(t, NULL, x, probability, rows);
}

typedef struct {
    AttentionShape shape;
    int head_width;
    double dropout;
    Weight *bias;    /* [buckets, heads]; or NULL */
    Buckets buckets; /* of the bias */
} Attention;

/* Heads side by side in a tensor, from a column on. */
typedef struct {
    Tensor *tensor;
    int64_t first_column;
} Heads;

/* Together q, k and v must cover their tensors, which nothing else may use. */
Tensor *attend(Tape *t, const Attention *attention, Heads q, Heads k, Heads v, const Rows *query_rows,
               const Rows *key_rows);
/* qkv: the queries, keys and values, side by side. */
Tensor *self_attention(Tape *t, const Attention *attention, Tensor *qkv, const Rows *rows);

/* What ends a forward pass: it applies the head to x. `targets` is on the device, with one for each token of x. */
typedef void (*HeadFunction)(Tape *t, const Linear *head, Tensor *x, const int32_t *targets);

/*
 * Adds the cross-entropy of the logits x head' to the pass's score. This is where the backward pass starts: a chunk of
 * tokens at a time, it also finds the gradients of x and the head.
 */
void head_loss(Tape *t, const Linear *head, Tensor *x, const int32_t *targets);

/* For operations: the gradients of x, w and b in y = x w + b, or x w' + b if the layer is transposed. */
void matmul_backward(Tape *t, const Linear *layer, Matrix x, Matrix dy, Matrix dx);
