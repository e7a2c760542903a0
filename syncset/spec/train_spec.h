/* `spec.train`, checked and with its defaults. Its strings and JSON belong to the spec, and its paths are absolute. */
#pragma once

#include "syncset/spec/data_spec.h"
#include "syncset/spec/model_spec.h"

#define MOST_STEPS 1e12
#define MOST_ROWS 1e6
#define MOST_BETA 0.999999999
#define MAX_GLOBAL_BATCH (1 << 24)
#define DEFAULT_MICRO_BATCH 8
/* `per_device_train_batch_size: auto`. Ranks never see it: they get the choice of the plan's BatchFit. */
#define AUTO_MICRO_BATCH 0

typedef enum {
    TASK_CAUSAL_LM,
    TASK_SEQ2SEQ,
    TASK_CLASSIFICATION,
    TASK_DPO,
} TrainTask;

/* Transformers' `problem_type` of a classifier. */
typedef enum {
    PROBLEM_SINGLE_LABEL,
    PROBLEM_MULTI_LABEL,
    PROBLEM_REGRESSION,
} ProblemType;

/* Indexed by ProblemType, and ends with NULL. */
extern const char *const problem_type_names[];

/* What the rules of a spec must know of a task. The engine's side is trainer/objective/objective.h. */
typedef struct {
    bool takes_label; /* It takes `label` and `text_pair`, and no `target`. */
    bool needs_target;
    bool has_perplexity;
    bool takes_pairs; /* It takes `prompt`, `chosen` and `rejected`, and no other column. */
} TaskRules;

/* Both are indexed by TrainTask. The names end with NULL. */
extern const char *const task_names[];
extern const TaskRules task_rules[];

typedef enum {
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
    SCHEDULE_CONSTANT,
    SCHEDULE_CONSTANT_WITH_WARMUP,
    SCHEDULE_COSINE_WITH_MIN_LR,
    SCHEDULE_WARMUP_STABLE_DECAY,
} Schedule;

typedef enum {
    CURVE_LINEAR,
    CURVE_COSINE,
    CURVE_ONE_MINUS_SQRT,
} Curve;

/* `lr_scheduler_kwargs`. Each is UNSET if it is left out. */
typedef struct {
    double num_cycles;
    double min_lr, min_lr_rate; /* of cosine_with_min_lr */
    double min_lr_ratio;        /* This and the rest are of warmup_stable_decay. */
    int64_t num_decay_steps, num_stable_steps;
    int warmup_type, decay_type; /* Curve */
} ScheduleKwargs;

typedef enum {
    EVERY_NO,
    EVERY_STEPS,
    EVERY_EPOCH,
    EVERY_BEST, /* Only for saves: at each evaluation that is the best so far. */
} Strategy;

typedef enum {
    SCHEDULER_TRAINER, /* lr_scheduler_type alone */
    SCHEDULER_WARMUP,
    SCHEDULER_WARMUP_DECAY,
    SCHEDULER_WARMUP_COSINE,
} SchedulerType;

typedef enum {
    RAMP_LOG,
    RAMP_LINEAR,
} Ramp;

/* DeepSpeed's scheduler. Its peak is learning_rate, and its warm-up is that of the arguments. */
typedef struct {
    int type;            /* SchedulerType */
    int ramp;            /* Ramp */
    int64_t total_steps; /* UNSET: the run's */
    double warmup_min_lr, warmup_min_ratio, cos_min_ratio;
} SchedulerArgs;

/* The rules turn each of the Trainer's other names for these into its first. */
typedef enum {
    OPTIM_ADAMW_TORCH,
    OPTIM_ADAMW_8BIT,       /* that of bitsandbytes */
    OPTIM_ADAMW_TORCH_8BIT, /* that of torchao */
} Optim;

/* The loss scaling of fp16. */
typedef struct {
    double fixed; /* 0: dynamic */
    int64_t initial_power, window, hysteresis;
    bool consecutive_hysteresis;
    double least;
} LossScaleArgs;

/* What TRL's DPOConfig adds. Other tasks have none of it. */
typedef struct {
    double beta;
    json_t *loss_type; /* A list of one: "sigmoid" or "ipo". */
    bool disable_dropout;
} DpoArgs;

/* The Trainer's TrainingArguments. */
typedef struct {
    bool do_train;
    int64_t max_steps; /* UNSET: by num_train_epochs */
    double num_train_epochs;
    int64_t per_device_train_batch_size; /* the most rows that a rank takes through the model at once */
    int64_t per_device_eval_batch_size;
    int64_t gradient_accumulation_steps;
    bool dataloader_drop_last;
    int64_t seed;
    int64_t data_seed; /* It orders the rows; if it is UNSET, `seed` does. */
    bool bf16, fp16;
    bool tf32; /* A GPU may round the operands of fp32 matmuls to TensorFloat-32. */
    bool gradient_checkpointing;
    DpoArgs dpo;

    /* From the DeepSpeed config. */
    int zero_stage;
    bool offload_optimizer, offload_param;
    bool decays_every_parameter;  /* norms and biases too */
    bool decays_through_gradient; /* Adam's L2 penalty in place of AdamW's decay */
    int64_t train_batch_size;     /* the global batch whatever the ranks, or UNSET */
    SchedulerArgs scheduler;
    LossScaleArgs loss_scale;

    int optim; /* Optim */
    double learning_rate;
    double adam_beta1, adam_beta2, adam_epsilon;
    double weight_decay;
    double max_grad_norm;  /* 0: no clipping */
    int lr_scheduler_type; /* Schedule */
    ScheduleKwargs lr_scheduler_kwargs;
    double warmup_steps; /* whole, once the rules have moved a share to warmup_ratio; if 0, that counts */
    double warmup_ratio;

    int logging_strategy; /* Strategy; the last step is logged whatever it says */
    double logging_steps; /* See train_count_steps() for this, eval_steps and save_steps. */
    bool logging_first_step;
    json_t *report_to; /* see syncset/spec/reporting.h */
    const char *logging_dir;
    int eval_strategy; /* Strategy; validation data is evaluated at the end whatever it says */
    double eval_steps;
    int64_t eval_epochs;
    double eval_delay; /* in the unit of eval_strategy */
    bool eval_on_start;
    int save_strategy; /* Strategy; the last step is saved whatever it says */
    double save_steps;
    int64_t save_epochs;
    int64_t save_total_limit; /* UNSET: keep all */
    bool assistant_only_loss; /* The data must have conversations. `data.score` says what is scored. */
    bool load_best_model_at_end;
    const char *metric_for_best_model; /* SET_FIGURE, such as "validation_loss", or NULL */
    bool greater_is_better;
    int64_t early_stopping_patience; /* UNSET: never */
    double early_stopping_threshold;
    const char *resume_from_checkpoint; /* a checkpoint folder, "false", or NULL */
    const char *output_dir;
    json_t *deepspeed; /* NULL once it is resolved, as is TrainSpec's */
} TrainArgs;

/* What the model is asked at each evaluation. */
typedef struct {
    json_t *prompts; /* Each is a text or a list of messages. It is NULL without samples. */
    int64_t max_new_tokens;
} SampleSpec;

typedef struct {
    int task;         /* TrainTask */
    int problem_type; /* UNSET once the rules have moved it to `model.config` */
    ModelSpec model;
    TokenizerSpec tokenizer;
    DataSpec data;
    TrainArgs args;
    SampleSpec samples;
    json_t *deepspeed;
    json_t *lora;       /* the keys of lora_spec.h that were written, or NULL */
    json_t *provenance; /* What a run.yaml says of the run that it repeats, or NULL; see syncset/run/run_record.h. */
} TrainSpec;

static inline bool train_saves_each_best(const TrainArgs *args)
{
    return args->load_best_model_at_end || args->save_strategy == EVERY_BEST;
}

static inline bool train_fits_itself(const TrainArgs *args)
{
    return args->per_device_train_batch_size == AUTO_MICRO_BATCH;
}

/* Returns the global batch of a run that starts anew on that many ranks. In it, `auto` counts as the default. */
int64_t train_global_batch_size(const TrainArgs *args, int64_t ranks);
int64_t train_steps_per_epoch(const TrainArgs *args, int64_t rows, int64_t global_batch_size);
/* Returns 0 with `do_train: false`. */
int64_t train_max_steps(const TrainArgs *args, int64_t rows, int64_t global_batch_size);
/* Rounds a share of the run's steps up to a count, and leaves a count as it is. */
int64_t train_count_steps(double steps, int64_t max_steps);
/* These return a number of steps, or 0 if it happens only at the end. */
int64_t train_save_interval(const TrainArgs *args, int64_t steps_per_epoch);
int64_t train_eval_interval(const TrainArgs *args, int64_t steps_per_epoch);
