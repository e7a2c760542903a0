/*
 * Incremental decoding with a key-value cache, through the same forward function that trains. Each pass brings only the
 * new tokens of its rows. An operation on no tokens launches nothing, so an encoder runs only for rows that are new.
 */
#pragma once

#include "trainer/ops/tape.h"

/* Tokens that one row takes from another with the same start, as places in the cache. */
typedef struct {
    int32_t from, to, count;
} CacheCopy;

/* One side of a batch, as the cache holds it. */
typedef struct {
    const Rows *added;     /* The tokens that this pass brings, or NULL if the side has no cache. */
    const int32_t *places; /* on the device: where each of those goes */
    int64_t n_places;
    const CacheCopy *copies; /* They are made in order, after the new tokens are in place. */
    int n_copies;
    Rows so_far;              /* The keys of each row of queries. `tokens` is the size of the cache. */
    const int32_t *text_ends; /* on the device: where the rows of `so_far` will end once all their text is read */
} Sequence;

struct Inference {
    Sequence sequences[2]; /* of the batch's `rows` and `answer_rows` */
    char *cache;           /* on the device */
    size_t cache_bytes;    /* How much of it the pass has gone through: 0 at its start, and all at its end. */
    Matrix logits;         /* A row for each of the batch's answers. */
};

/* The fp32 logits of every token of x. They last until the next pass. */
Matrix head_logits(Tape *t, const Linear *head, Tensor *x);
/* Leaves the logits in the pass's Inference. Unless x belongs to the answers, `places` has a token of x for each. */
void head_answer_logits(Tape *t, const Linear *head, Tensor *x, const int32_t *places);
