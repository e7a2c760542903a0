/*
 * The tape records a forward pass, so that it can be run backward, and owns the memory of both passes.
 *
 * A new tape has no device: it computes nothing, and measures what a pass needs. Tensors are always given room for the
 * largest batch, so every later pass asks for the same buffers and allocates nothing.
 */
#pragma once

#include "trainer/device/device.h"
#include "trainer/ops/access_schedule.h"

typedef struct Tape Tape;
typedef struct Inference Inference;
typedef struct Pairs Pairs;
typedef struct PreferenceLoss PreferenceLoss;

/* [tokens, width] */
typedef struct {
    Matrix value;
    Matrix gradient;       /* without data until something has flowed back into it */
    const Rows *rows;      /* The rows that its tokens lie in. */
    bool is_read_backward; /* Set by an operation that needs the value after its block has ended. */
} Tensor;

/* All that a block takes from outside, beside its weights. */
typedef struct {
    Tensor *x;
    const Rows *rows;
    Tensor *memory; /* What a decoder attends to, or NULL. */
    const Rows *memory_rows;
} BlockInputs;

typedef Tensor *(*BlockFunction)(Tape *tape, const void *block, BlockInputs inputs);

/* One operation of the pass. */
typedef struct TapeNode TapeNode;
struct TapeNode {
    void (*backward)(Tape *tape, TapeNode *node);
    void (*forward)(Tape *tape, TapeNode *node); /* Optional: computes the output again, from values that are kept. */
    Tensor output;
    Tensor *inputs[3];
    void *saved; /* a buffer that lives until the node has run backward */
    union {
        struct {
            BlockFunction function;
            const void *block;
            BlockInputs inputs;
            int first_dropout_site;
        } rerun;
        struct {
            const Linear *layer;
            Dropout dropout; /* of an adapter's input */
        } linear;
        struct {
            Weight *table;
            const int32_t *ids;
        } embed;
        struct {
            const Norm *weights;
            NormArgs args;
        } norm;
        struct {
            int64_t first_columns[3];
            Weight *bias;
            AttentionArgs args;
        } attention;
        struct {
            const int32_t *places;
            int count;
        } pick;
        struct {
            const Norm *norm;
            const Rope *rope;
        } head_norm;
        AddDropoutArgs add_dropout;
        RopeArgs rope;
        Activation activation;
    };
};

typedef struct {
    bool (*cross_boundary)(void *context); /* Optional. Returning false skips the rest of the pass. */
    void *context;
} TapeHooks;

/* What a head is held against in place of one class for each token. */
typedef struct {
    ValueLoss loss;
    const float *values; /* on the device, as in ValueLossArgs */
} ValueTargets;

typedef struct {
    bool training;         /* false: no dropout and no gradients */
    RandomKey dropout_key; /* of the step */
    float loss_scale;      /* the gradients are those of this times the summed loss */
    Score *score;          /* on the device; added to */
    TapeHooks hooks;
    Inference *inference;        /* Unless it is NULL, attention keeps a key-value cache there. */
    const int32_t *host_targets; /* Optional: a copy in host memory lets the head skip prompts. */
    const Rows *answer_rows;     /* Optional: their tensors have room for `answer_capacity` tokens. */
    const int32_t
        *scored_places; /* Optional, on the device: the head takes only these tokens, and the targets are theirs. */
    int64_t n_scored;
    const ValueTargets *value_targets; /* NULL for cross-entropy */
    Matrix *class_logits;              /* Optional: a classifier that does not train leaves its fp32 logits here. */
    const Pairs *pairs; /* Optional: the rows come in pairs, which share a prompt. This and the next are in pairs.h. */
    const PreferenceLoss *preference;
} Pass;

typedef struct {
    size_t offset, bytes;
    bool in_use;
    int last_segment; /* A training pass uses it until this segment. */
    bool is_aliased;  /* Its offset counts from `alias_base`, not from the arena. */
} Buffer;

/*
 * Bytes [start, end) of the gradients' memory. They are free between passes, and in a training pass until this segment.
 */
typedef struct {
    size_t start, end;
    int until_segment;
} IdleRange;

struct Tape {
    Device *device;
    NumberType compute_type;                 /* of the operands of matmuls */
    int64_t token_capacity, answer_capacity; /* the second is no larger */
    bool gathers;                            /* A pass may have `scored_places`. */
    int64_t widest_head;                     /* of attention, as measured */
    bool disables_dropout;
    bool on_gpu;                 /* known while measuring too */
    bool recomputes;             /* keeps only each block's result, and runs the block again on the way back */
    AccessSchedule schedules[2]; /* As measured. Index 1 is for passes that train. */
    Pass pass;
    bool skipping;     /* launches do nothing */
    bool is_abandoned; /* A hook has ended the pass. */
    int segment, dropout_sites;

    GPtrArray *nodes; /* reused by each pass */
    size_t n_nodes;
    size_t first_trained_node; /* those before it depend on frozen weights alone, and are not run backward */
    GArray *buffers;
    char *arena;
    size_t arena_bytes;
    char *alias_base; /* The memory that the idle ranges lie in. Its owner sets this. */
};

Tape *tape_new(NumberType compute_type, int64_t token_capacity);
/* After measuring, moves the buffers that fit from the arena into `idle_ranges`, which lie end to end. */
void tape_alias_buffers(Tape *tape, const GArray *idle_ranges);
/* Ends the measuring, and allocates what was measured. */
bool tape_attach(Tape *tape, Device *device, GError **error);
void tape_free(Tape *tape);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tape, tape_free)

/* Forgets the last pass and its tensors. */
void tape_begin(Tape *tape, Pass pass);
/* Ends a segment of the pass, here and when the backward pass comes by. */
void tape_boundary(Tape *tape);
/* Runs a block after a boundary, perhaps twice. The result must be the only one of its tensors that is used later. */
Tensor *tape_block(Tape *tape, BlockFunction function, const void *block, BlockInputs inputs);
/* After the last use of a tensor that is cheap to compute, frees its value until the backward pass comes by. */
void tape_recompute_later(Tape *tape, Tensor *tensor);
void tape_backward(Tape *tape);

/* For operations. */

#define LAUNCH(tape, kernel, ...) \
    ((tape)->skipping ? (void)0 : (tape)->device->kernels->kernel((tape)->device, __VA_ARGS__))

/* Records an operation that has no output. */
TapeNode *tape_add_node(Tape *tape, void (*backward)(Tape *, TapeNode *));
/* Records an operation whose output has memory, but no values yet. */
TapeNode *tape_record(Tape *tape, void (*backward)(Tape *, TapeNode *), NumberType type, int64_t tokens,
                      int64_t columns, const Rows *rows);
/* The output has the shape and the rows of x, which becomes the first input. */
TapeNode *tape_record_like(Tape *t, void (*backward)(Tape *, TapeNode *), NumberType type, Tensor *x);
void *tape_take(Tape *tape, size_t bytes);
/* The matrix has room for the largest batch. */
Matrix tape_take_matrix(Tape *tape, NumberType type, int64_t rows, int64_t columns);
void tape_release(Tape *tape, const void *address);
/* The result is valid until the next boundary. Call this outside LAUNCH, so that a dry run sees it. */
Matrix weight_values(Tape *tape, Weight *weight, NumberType type);
/* Returns the fp32 values, or a matrix without data for a NULL weight. */
Matrix optional_floats(Tape *t, Weight *weight);
/*
 * Where to write a contribution to a gradient: the first overwrites, and the others accumulate. Without data for a
 * weight that is NULL or frozen.
 */
Matrix tensor_gradient(Tape *tape, Tensor *tensor);
Matrix weight_gradient(Tape *tape, Weight *weight);
/* The same for kernels that only ever add: it zeroes the gradient before the first contribution. */
Matrix weight_gradient_zeroed(Tape *tape, Weight *weight);
/* Returns the next dropout site of the pass. */
Dropout tape_dropout(Tape *tape, double probability);
