/* A tensor of a model: what its model declares, and where it lives once it has memory. */
#pragma once

#include "trainer/device/quantized.h"

/* How a stored tensor with another number of rows is loaded. */
typedef enum {
    ROWS_FIXED,
    ROWS_POSITIONS,  /* fewer are the first of the stored ones */
    ROWS_VOCABULARY, /* the same, and added ones start at the mean row */
} RowMeaning;

/* What a matrix is to a model. Only a linear layer's can take an adapter, or be quantized. */
typedef enum {
    ROLE_OTHER,
    ROLE_LINEAR_IN_OUT, /* stored [in, out] */
    ROLE_LINEAR_OUT_IN,
} WeightRole;

typedef struct Weight Weight;

/* LoRA on a linear layer: y += scale * dropout(x) a' b'. */
typedef struct {
    Weight *a, *b; /* [r, in] and [out, r]; NULL if the layer has none */
    float scale;
    double dropout;
} LowRank;

/* PEFT's trainable tokens: row i of `values` takes the place of row ids[i] of a frozen table. */
typedef struct {
    Weight *values; /* NULL if the table has none */
    int32_t *ids;
    int32_t *slots; /* For each id, the row of `values` that a lookup gives a gradient, or else their number. */
} TrainedRows;

/* How many of the rows from `first` on lie one after another in the table too, so that one launch covers them. */
static inline int64_t count_consecutive(const int32_t *ids, int64_t first, int64_t end)
{
    int64_t count = 1;

    while (first + count < end && ids[first + count] == ids[first] + count)
        count++;
    return count;
}

struct Weight {
    char *name;            /* as Transformers saves it */
    int64_t rows, columns; /* a vector has one row */
    bool is_vector;        /* a bias or a norm's weight, which the Trainer does not decay */
    RowMeaning row_meaning;
    bool is_embedding;    /* A pass looks rows up in it. This is known once the model has been measured. */
    bool has_padding_row; /* A lookup gives that row no gradient. */
    int32_t padding_row;
    WeightRole role;
    bool is_task_head;     /* starts at random if the stored model has none, and trains beside an adapter */
    bool is_never_in_4bit; /* Transformers keeps it in fp32. */
    float mean, deviation; /* of its random start */
    float cutoff;          /* unless 0, that normal distribution is truncated at this many deviations */
    float uniform_bound;   /* unless 0, it starts uniform in plus or minus this instead */
    size_t index;          /* among the model's weights */

    bool is_frozen;            /* gets no gradient, and is no part of a checkpoint */
    Quantization quantization; /* With one it has only values[TYPE_F32], which holds words as in ops/quantized.h. */
    bool has_rounded_lookups;  /* Lookups read this table in the type of matmuls, so that it needs no copy in fp32. */
    LowRank low_rank;
    TrainedRows trained_rows;
    /* Where it is not stored, it starts as this table: a head that an adapter unties, or the table's trained rows. */
    const Weight *copy_of;
    bool is_low_rank;  /* It is one of an adapter's two factors. */
    char *adapter_key; /* as PEFT saves it; NULL in a model without an adapter */

    /* Only the types that a pass reads have memory, and a sharded weight only during the segments that use it. */
    Matrix values[N_NUMBER_TYPES];
    Matrix gradient; /* fp32; `accumulate` is set once it has been written */
};

static inline int64_t weight_elements(const Weight *weight)
{
    return weight->rows * weight->columns;
}

/* Its name in a checkpoint, and in what is exported from one. */
static inline const char *weight_saved_name(const Weight *weight)
{
    return weight->adapter_key ?: weight->name;
}

static inline bool weight_is_trained_rows(const Weight *weight)
{
    return weight->copy_of && weight->copy_of->trained_rows.values == weight;
}

/* False for NULL. */
static inline bool weight_trains(const Weight *weight)
{
    return weight && !weight->is_frozen;
}

typedef struct {
    Weight *weight;
    Weight *bias;    /* or NULL */
    bool transposed; /* the weight is [out, in], not [in, out] */
} Linear;

typedef struct {
    Weight *weight, *bias; /* The bias may be NULL. */
    float epsilon;
    bool subtracts_mean; /* Otherwise it is an RMS norm. */
    float weight_offset; /* It multiplies by this plus its weight. */
} Norm;
