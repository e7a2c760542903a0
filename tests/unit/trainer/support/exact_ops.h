/* Each operation of the engine beside its definition in double precision. */
#pragma once

#include "tests/unit/trainer/support/workbench.h"
#include "trainer/ops/ops.h"

#define MAX_OPERANDS 4
#define MAX_CASE_ROWS 4

/* What the tape's pass is given. */
#define CASE_DROPOUT_KEY 7
#define CASE_FIRST_ROW 5

typedef enum {
    OPERAND_NONE,
    OPERAND_TENSOR,     /* of the compute type, with a row for each query token */
    OPERAND_F32_TENSOR, /* likewise */
    OPERAND_KEY_TENSOR, /* of the compute type, with a row for each key token */
    OPERAND_WEIGHT,
    OPERAND_FROZEN, /* a weight */
} OperandKind;

typedef struct {
    OperandKind kind;
    int columns;
    int rows; /* of a weight */
} OperandShape;

/* Rows of tokens and some padding, with an id and a target for each token. */
typedef struct {
    Rows rows;
    const int32_t *ids, *targets;
} Tokens;

typedef struct OpCase OpCase;

typedef struct {
    const OpCase *of;
    Tensor *tensors[MAX_OPERANDS];
    Weight weights[MAX_OPERANDS];
    Tokens queries, keys; /* on the device */
    Linear linear;        /* the tape refers to these */
    Norm norm;
    Rope rope;
} DeviceOperands;

typedef struct {
    const OpCase *of;
    Exact x[MAX_OPERANDS];
    Tokens queries, keys; /* on the host */
} ExactOperands;

struct OpCase {
    const char *name;
    Tensor *(*run)(Tape *tape, DeviceOperands *operands); /* NULL for a loss, which is in the pass's score */
    Exact (*define)(const ExactOperands *operands);       /* the values are for g_free */
    OperandShape operands[MAX_OPERANDS];
    int query_lengths[MAX_CASE_ROWS], key_lengths[MAX_CASE_ROWS];
    int vocabulary; /* ids and targets are below it */
    double dropout;
    float factor;
    bool transposed;
    Activation activation;
    AttentionShape attention;
    int head_width, rotary_width, unrotated_heads, longest_short_row; /* for RoPE, whose scale is `factor` */
    bool subtracts_mean;                                              /* even without a bias */
    float weight_offset;
};

extern const OpCase op_cases[];
extern const size_t n_op_cases;

/* Of a kernel, or a part of one, that no operation shows. */
typedef struct {
    const char *name;
    void (*check)(Workbench *bench, NumberType type);
} KernelCase;

extern const KernelCase kernel_cases[];
extern const size_t n_kernel_cases;
