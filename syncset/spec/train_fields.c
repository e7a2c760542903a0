/* The fields of `spec.train`. */
#include "syncset/spec/args_fields.h"
#include "syncset/spec/field_tables.h"

/* clang-format off */
#define DERIVED(key, type, member) key, type, offsetof(TrainArgs, member), NULL

static const Field samples_fields[] = {
    {"prompts", FIELD_ANY, offsetof(SampleSpec, prompts),
     "A list of at most 16. Each is a text, or a list of messages with `role` and `content`.", .required = true},
    {"max_new_tokens", FIELD_INTEGER, offsetof(SampleSpec, max_new_tokens), "Tokens at which an answer is cut.", "64",
     .min = 1, .max = 4096},
    {0},
};

/* What syncset/spec/deepspeed.c finds in a config that no argument can say. */
static const Field ds_config_fields[] = {
    {DERIVED("zero_optimization.stage", FIELD_CHOICE, zero_stage), "0", .edit = EDIT_RESTART, WORDS("0", "1", "2", "3")},
    {DERIVED("zero_optimization.offload_optimizer", FIELD_BOOL, offload_optimizer), "false", .edit = EDIT_RESTART},
    {DERIVED("zero_optimization.offload_param", FIELD_BOOL, offload_param), "false", .edit = EDIT_RESTART},
    {DERIVED("train_batch_size", FIELD_INTEGER, train_batch_size), .min = 1, .max = MAX_GLOBAL_BATCH},
    {DERIVED("optimizer", FIELD_BOOL, decays_every_parameter), "false"},
    {DERIVED("optimizer.l2_penalty", FIELD_BOOL, decays_through_gradient), "false"},
    {DERIVED("scheduler.type", FIELD_CHOICE, scheduler.type), "none",
     WORDS("none", "WarmupLR", "WarmupDecayLR", "WarmupCosineLR")},
    {DERIVED("scheduler.params.warmup_type", FIELD_CHOICE, scheduler.ramp), "log", WORDS("log", "linear")},
    {DERIVED("scheduler.params.total_num_steps", FIELD_INTEGER, scheduler.total_steps), .edit = EDIT_RESTART, .min = 1},
    {DERIVED("scheduler.params.warmup_min_lr", FIELD_NUMBER, scheduler.warmup_min_lr), "0"},
    {DERIVED("scheduler.params.warmup_min_ratio", FIELD_NUMBER, scheduler.warmup_min_ratio), "0"},
    {DERIVED("scheduler.params.cos_min_ratio", FIELD_NUMBER, scheduler.cos_min_ratio), "1e-4"},
    {DERIVED("fp16.loss_scale", FIELD_NUMBER, loss_scale.fixed), "0"},
    {DERIVED("fp16.initial_scale_power", FIELD_INTEGER, loss_scale.initial_power), "16", .max = 64},
    {DERIVED("fp16.loss_scale_window", FIELD_INTEGER, loss_scale.window), "1000", .min = 1},
    {DERIVED("fp16.hysteresis", FIELD_INTEGER, loss_scale.hysteresis), "2", .min = 1},
    {DERIVED("fp16.consecutive_hysteresis", FIELD_BOOL, loss_scale.consecutive_hysteresis), "false"},
    {DERIVED("fp16.min_loss_scale", FIELD_NUMBER, loss_scale.least), "1"},
    {0},
};

const Field train_fields[] = {
    {"task", FIELD_CHOICE, offsetof(TrainSpec, task), "What the model learns.", "causal_lm", .edit = EDIT_MODEL,
     .words = task_names},
    {"problem_type", FIELD_CHOICE, offsetof(TrainSpec, problem_type),
     "What a [classifier](classification.md) predicts. It is the same setting as `model.config.problem_type`.",
     .otherwise = "the model's, or what the labels show", .edit = EDIT_MODEL, .words = problem_type_names},
    {"model", FIELD_SECTION, offsetof(TrainSpec, model), "The model.", .fields = model_fields, .required = true},
    {"tokenizer", FIELD_SECTION, offsetof(TrainSpec, tokenizer), "The tokenizer.", .fields = tokenizer_fields},
    {"data", FIELD_SECTION, offsetof(TrainSpec, data), "The rows.", .fields = data_fields, .required = true},
    {"args", FIELD_SECTION, offsetof(TrainSpec, args), "The Hugging Face Trainer's `TrainingArguments`.",
     .fields = args_fields},
    {"samples", FIELD_SECTION, offsetof(TrainSpec, samples),
     "Prompts that the model [answers in the log](training.md#watching-answers-change) at each validation.",
     .fields = samples_fields, .optional = true},
    {"deepspeed", FIELD_PATH_OR_MAP, offsetof(TrainSpec, deepspeed),
     "A [DeepSpeed config](deepspeed.md): a JSON file, or inline. An edit is judged by what it changes."},
    {"ds_config", FIELD_SECTION, offsetof(TrainSpec, args), .derived = true, .edit = EDIT_EXPERIMENT, .fields = ds_config_fields},
    {"lora", FIELD_SECTION, offsetof(TrainSpec, lora),
     "PEFT's `LoraConfig`: trains [an adapter](lora.md) in place of the model. An edit is judged by what it changes.",
     .fields = lora_fields, .optional = true, .stays_json = true},
    {"provenance", FIELD_ANY_MAP, offsetof(TrainSpec, provenance),
     "Written in [run.yaml](export.md#repeating-a-run): versions and checksums. `apply` refuses inputs that differ from these.",
     .edit = EDIT_IN_PLACE},
    {0},
};
/* clang-format on */
