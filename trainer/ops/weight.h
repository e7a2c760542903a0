/* A trainable tensor: what its model declares, and where it lives once it has memory. */
#pragma once

#include "trainer/device/matrix.h"

/* How a stored tensor with another number of rows is loaded. */
typedef enum {
    ROWS_FIXED,
    ROWS_POSITIONS,  /* fewer are the first of the stored ones */
    ROWS_VOCABULARY, /* likewise, and added ones start at the mean row */
} RowMeaning;

typedef struct {
    char *name;            /* as Transformers saves it */
    int64_t rows, columns; /* a vector has one row */
    bool is_vector;        /* a bias or a norm's gain: never decayed */
    RowMeaning row_meaning;
    float mean, deviation; /* of its random start */
    int block;
    int64_t offset; /* in the flat arrays that hold all weights */

    Matrix master;   /* fp32 */
    Matrix operand;  /* what products read: the master, or its copy in the compute type */
    Matrix gradient; /* fp32; `accumulate` is set once this step has written it */
} Weight;

static inline int64_t weight_elements(const Weight *weight)
{
    return weight->rows * weight->columns;
}

typedef struct {
    Weight *weight;
    Weight *bias;    /* or NULL */
    bool transposed; /* the weight is [out, in], not [in, out] */
} Linear;

typedef struct {
    Weight *gain, *bias;
    float epsilon;
} Norm;
