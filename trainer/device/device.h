/*
 * What the engine asks of a device. Work runs in the order given, but perhaps later: only `download` waits for it.
 * Every pointer below is device memory unless it says otherwise. Kernels compute in fp32 whatever the matrices' types,
 * honour `accumulate` on destinations, and give the same bits each time.
 */
#pragma once

#include "syncset/base/error.h"
#include "trainer/device/matrix.h"
#include "trainer/device/quantized.h"
#include "trainer/device/random.h"
#include "trainer/device/streams.h"

/* A ragged batch: rows of tokens laid end to end, then a few tokens of padding that belong to no row. */
typedef struct {
    int count;
    int longest;              /* no row of any batch is longer */
    int64_t tokens;           /* with the padding */
    int64_t first;            /* the place of row 0 in the global batch */
    const int32_t *starts;    /* [count + 1] */
    const int32_t *row_of;    /* [tokens] */
    const int32_t *positions; /* [tokens], within the row */
    const int32_t *ends;      /* Only keys in a cache have this [count]. Their rows lie apart, and in any order. */
} Rows;

PORTABLE int32_t row_length(const Rows *rows, int row)
{
    return (rows->ends ? rows->ends[row] : rows->starts[row + 1]) - rows->starts[row];
}

/* c = a b + bias, where a flag says that the matrix is stored transposed. */
typedef struct {
    Matrix a, b, c;
    bool a_transposed, b_transposed;
    const float *bias; /* or NULL */
    /* Optional, and only for a host. It holds the elements of b, which has no data: they are rounded to b's type. */
    const Quantized *quantized_b;
} MatmulArgs;

PORTABLE int64_t matmul_depth(const MatmulArgs *args)
{
    return args->a_transposed ? args->a.rows : args->a.columns;
}

/* Backward, the gradients flow the other way: `vectors` is read and `table` is added to. */
typedef struct {
    Matrix table, vectors;
    const int32_t *ids;
    bool has_padding; /* then tokens of this id add nothing to the table */
    int32_t padding_id;
    bool scatters; /* Forward only: each vector replaces its row of the table, and no id comes twice. */
} EmbedArgs;

/* Row i of `means` is the mean of the tokens of row i, or 0 past the last. Backward, `tokens` is written from `means`.
 */
typedef struct {
    const Rows *rows; /* host memory */
    Matrix tokens, means;
} PoolArgs;

/* y = residual + dropout(x) * factor. Without a residual it is its own backward pass; without dropout too, a copy. */
typedef struct {
    Matrix residual, x, y;
    Dropout dropout;
    const Rows *rows; /* host memory; needed only with dropout */
    float factor;     /* 0 for none */
} AddDropoutArgs;

typedef struct {
    Matrix x, y;
    const float *weight, *bias; /* The bias is optional. */
    float weight_offset;        /* It is added to each weight. */
    bool subtracts_mean;        /* Otherwise it is an RMS norm, which takes the mean to be 0. */
    float epsilon;
    float *moments; /* [rows, 2]: each row's mean and inverse deviation, for the backward pass */
    Matrix dy, dx;
    Matrix dweight, dbias; /* each optional */
} NormArgs;

typedef enum {
    ACTIVATION_GELU_TANH,
    ACTIVATION_GELU_ERF,
    ACTIVATION_SILU,
    ACTIVATION_RELU,
    ACTIVATION_TANH,
} Activation;

/* y = activation(x) * factor, element by element. */
typedef struct {
    Activation activation;
    Matrix x, y;
    Matrix dy, dx;
    Matrix factor, dfactor; /* optional */
} ActivateArgs;

#define MAX_HEAD_WIDTH 256

/* In each head, RoPE rotates elements i and i + rotary_width / 2 by position * frequency i, and scales them. */
typedef struct {
    int head_width, rotary_width;
    float scale;
    float frequencies[2][MAX_HEAD_WIDTH / 2]; /* in radians a position, for short rows and for long ones */
    int longest_short_row;                    /* in tokens; 0 if all rows are short */
    bool last_token_is_unread;                /* A row's last token is only a target, but counts for its length. */
} Rope;

/* y may be x, and must be if only a part of each head is rotated. */
typedef struct {
    Matrix x, y;
    const Rope *rope; /* host memory */
    Rows rows;
    int long_from; /* Unless it is 0, rows of this length or more are long. */
    bool backward; /* rotates the other way */
} RopeArgs;

PORTABLE bool rope_row_is_long(const RopeArgs *args, int64_t token)
{
    return args->long_from && row_length(&args->rows, args->rows.row_of[token]) >= args->long_from;
}

/* An RMS norm of each head of rope.x, and then a RoPE of the whole head. The backward pass needs only x. */
typedef struct {
    RopeArgs rope;
    const float *weight;
    float weight_offset, epsilon;
    Matrix dy, dx;
    Matrix dweight_terms; /* optional, [tokens, head_width]: each token's part of the weight's gradient */
} HeadNormArgs;

/* `to` has the shape of the view, and does not accumulate. */
typedef struct {
    Quantized from;
    Matrix to;
} DequantizeArgs;

#define MAX_BUCKETS 256
#define MAX_BUCKET_REACH 1024

/*
 * Key j is in bucket of_offset[reach + CLAMP(j - i, -reach, reach)] for the query at the place of key i. A row's last
 * query is at the place of its last key.
 */
typedef struct {
    int reach;
    const uint8_t *of_offset; /* host memory */
} Buckets;

typedef struct {
    int heads;
    int key_heads; /* query head h reads key head h / (heads / key_heads) */
    float scale;
    bool causal; /* the last query of a row sees all its keys, and each earlier one a key fewer */
    int window;  /* unless 0, a query sees only keys fewer than this many places from its own */
} AttentionShape;

#define ATTENTION_STATS 4

/* The backward pass recomputes the probabilities, and may read y. Both passes write zeros for the padding. */
typedef struct {
    AttentionShape shape;
    const Rows *query_rows, *key_rows; /* host memory */
    Matrix q, k, v, y;
    Matrix bias; /* optional, fp32 [buckets, heads]: added to the scaled scores */
    Dropout dropout;
    Matrix dy, dq, dk, dv;
    Matrix dbias; /* optional; added to */
    Buckets buckets;
    float *stats; /* softmax statistics, ATTENTION_STATS for each query and head; NULL without a backward pass */
} AttentionArgs;

#define NO_TARGET (-1)

typedef struct {
    double loss;    /* summed over the targets */
    double correct; /* targets that had the highest logit */
} Score;

typedef struct {
    Matrix logits;
    const int32_t *targets;
    float gradient_scale; /* unless 0, the logits are replaced by the gradient of this times the summed loss */
    Score *row_scores;    /* [rows], scratch */
    Score *total;         /* added to */
} CrossEntropyArgs;

typedef enum {
    LOSS_SQUARED_ERROR,
    LOSS_BINARY_CROSS_ENTROPY, /* A row is correct if its positive logits are those whose values are at least 0.5. */
    LOSS_PAIRWISE, /* Rows 2i and 2i + 1 have one logit each, and one loss: -log(sigmoid(first - second)). */
} ValueLoss;

/* A row's loss is the mean over its logits. Of its target, all that counts is whether it is NO_TARGET. */
typedef struct {
    CrossEntropyArgs rows;
    ValueLoss loss;
    const float *values; /* dense, with the shape of the logits; pairs have none */
} ValueLossArgs;

/* What DPO logs. An answer's reward is beta times the rise of its log-probability over the reference's. */
typedef enum {
    REWARDS_CHOSEN,
    REWARDS_REJECTED,
    REWARDS_ACCURACIES, /* 1 for a pair whose chosen answer has the higher reward */
    REWARDS_MARGINS,
    LOGPS_CHOSEN,
    LOGPS_REJECTED,
    N_PREFERENCE_METRICS,
} PreferenceMetric;

typedef struct {
    double of[N_PREFERENCE_METRICS];
} PreferenceScore;

/* DPO's loss. Pair i has the answers 2i, which was chosen, and 2i + 1. */
typedef struct {
    const Score *token_scores; /* the answers' cross-entropies, end to end */
    const int32_t *starts;     /* [2 pairs + 1]; no answer is empty */
    const float *reference;    /* [2 pairs]: the answers' log-probabilities under the reference model */
    int pairs;
    double beta;
    bool is_ipo;            /* or else the loss is the sigmoid's */
    float *logps;           /* optional, [2 pairs]: gets the answers' log-probabilities */
    float *factors;         /* gets the derivative of the summed loss by each token's cross-entropy */
    Score *total;           /* its loss is added to */
    PreferenceScore *score; /* added to */
} PreferenceArgs;

/* Multiplies each row by its factor, in place. `m` does not accumulate. */
typedef struct {
    Matrix m;
    const float *factors;
} ScaleRowsArgs;

typedef struct {
    Matrix x, sums; /* sums has one row */
} ColumnSumsArgs;

/*
 * Copies one row, perhaps into another type. Within one type, unless it accumulates, it keeps every bit, even of a NaN.
 */
typedef struct {
    Matrix from, to;
} CopyArgs;

typedef struct {
    float *values;
    int64_t count;
    RandomKey key;
    float mean, deviation;
    int64_t first; /* the place of values[0] in the key's sequence */
} FillNormalArgs;

typedef struct {
    const float *values;
    int64_t count;
} Floats;

#define MOMENT_BLOCK 256

/* A moment in 8 bits: element i is dynamic_value(codes[i]) * absmax[i / MOMENT_BLOCK]. Zeroed memory holds zeros. */
typedef struct {
    uint8_t *codes;
    float *absmax;
} BlockMoment;

typedef struct {
    float *weights, *exp_avg, *exp_avg_sq;
    const float *gradients;
    Matrix rounded; /* optional: a copy of the weights to keep up, as one row */
    int64_t count;
    float gradient_scale;
    float retention;             /* 1 - learning rate * decay */
    float step_size;             /* learning rate / (1 - beta1^t) */
    float deviation_scale;       /* 1 / sqrt(1 - beta2^t) */
    float avg_rate, avg_sq_rate; /* 1 - beta */
    float epsilon;
    float l2_penalty; /* this times the weight is added to the scaled gradient */

    BlockMoment avg_8bit, avg_sq_8bit; /* These stand in if `exp_avg` and `exp_avg_sq` are NULL. The first is signed. */
} AdamwArgs;

typedef struct Device Device;

typedef struct {
    void (*embed)(Device *, const EmbedArgs *);
    void (*embed_backward)(Device *, const EmbedArgs *);
    void (*mean_pool)(Device *, const PoolArgs *);
    void (*mean_pool_backward)(Device *, const PoolArgs *);
    void (*matmul)(Device *, const MatmulArgs *);
    void (*column_sums)(Device *, const ColumnSumsArgs *);
    void (*add_dropout)(Device *, const AddDropoutArgs *);
    void (*layer_norm)(Device *, const NormArgs *);
    void (*layer_norm_backward)(Device *, const NormArgs *);
    void (*activate)(Device *, const ActivateArgs *);
    void (*activate_backward)(Device *, const ActivateArgs *);
    void (*rope)(Device *, const RopeArgs *);
    void (*head_norm)(Device *, const HeadNormArgs *);
    void (*head_norm_backward)(Device *, const HeadNormArgs *);
    void (*attention)(Device *, const AttentionArgs *);
    void (*attention_backward)(Device *, const AttentionArgs *);
    void (*cross_entropy)(Device *, const CrossEntropyArgs *);
    void (*value_loss)(Device *, const ValueLossArgs *);
    void (*preference)(Device *, const PreferenceArgs *);
    void (*scale_rows)(Device *, const ScaleRowsArgs *);

    /* These give the same bits on every instruction set and thread count, which keeps replicas equal. */
    void (*copy)(Device *, const CopyArgs *);
    void (*dequantize)(Device *, const DequantizeArgs *);
    void (*fill_normal)(Device *, const FillNormalArgs *);
    /* So do these. A model has hundreds of weights, so they take lists, in host memory. `sum` is added to, in order. */
    void (*sum_squares)(Device *, const Floats *arrays, int count, double *sum);
    void (*adamw)(Device *, const AdamwArgs *updates, int count);
} Kernels;

struct Device {
    const Kernels *kernels;
    /* The CPU that holds what is offloaded, and computes on it. It belongs to this device, or is this device. */
    Device *host;
    Streams *streams; /* NULL if it is its own host */
    const char *name; /* A GPU's model, and its bus id as in nvidia-smi. */
    char *identity;   /* A GPU's UUID, and the versions of all that computes on it. */
    bool lacks_bf16;
    bool allows_tf32; /* Its user sets this to let a GPU round the operands of fp32 matmuls to TensorFloat-32. */
    bool plans_shapes[N_NUMBER_TYPES]; /* each new shape of a matmul in this type costs time and memory */

    /* The memory is zeroed. */
    void *(*allocate)(Device *, size_t bytes, GError **error);
    void (*release)(Device *, void *memory, size_t bytes);
    void (*zero)(Device *, void *memory, size_t bytes);
    /* The host's memory may be reused when either returns. */
    void (*upload)(Device *, void *memory, const void *host, size_t bytes);
    void (*download)(Device *, void *host, const void *memory, size_t bytes);
    /* Reports a failure of any work so far, whose results are then worthless. */
    bool (*check)(Device *, GError **error);
    /* Only a GPU has this. It times the kernels from a call with true to one with false, which prints the table. */
    void (*profile)(Device *, bool on);
    void (*close)(Device *);
};

/* A host's work is done when a call returns, and its memory may be read in place. */
static inline bool device_is_host(const Device *device)
{
    return device->host == device;
}

static inline void device_close(Device *device)
{
    device->close(device);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Device, device_close)
