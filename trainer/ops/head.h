/* For losses: takes a batch's tokens through the head a chunk at a time, and their gradients back. */
#pragma once

#include "trainer/ops/ops.h"

typedef struct {
    const Linear *layer;
    Matrix x, dx;   /* of the pass's `scored_places`, if it has those. `dx` has no data unless the pass trains. */
    int64_t tokens; /* of a chunk, at most */

    Matrix weight, logits, whole_dx;
    const float *bias;
    void *gathered[2];
} HeadChunks;

HeadChunks head_chunks_begin(Tape *t, const Linear *layer, Tensor *x);
/* The result is valid until the next call. */
Matrix head_chunk_logits(Tape *t, const HeadChunks *chunks, int64_t first, int64_t count);
void head_chunk_backward(Tape *t, const HeadChunks *chunks, int64_t first, Matrix dlogits);
/* Gives the tensor its gradient. */
void head_chunks_end(Tape *t, const HeadChunks *chunks);
