/* Every field of a SyncSet and a Node. After a change here, `scripts/generate` rewrites schemas/ and docs/spec.md. */
#include "syncset/spec.h"

#include <stddef.h>

/* clang-format off */
#define WORDS(...) .words = (const char *const[]){__VA_ARGS__, NULL}
#define INERT(name) {name, FIELD_INERT}
#define PLANNED(name) {name, FIELD_PLANNED}
#define PLANNED_BUT(name, ...) {name, FIELD_PLANNED, WORDS(__VA_ARGS__)}
#define ARG(name, type) #name, type, offsetof(TrainArgs, name)
#define STRATEGIES WORDS("no", "steps", "epoch")
#define MOST_STEPS 1e12
#define MOST_ROWS 1e6

static const Field args_fields[] = {
    {ARG(do_train, FIELD_BOOL), "`false` only evaluates.", "true", .edit = EDIT_EXPERIMENT},
    {ARG(max_steps, FIELD_INTEGER), "Updates to run; -1 goes by epochs.", "-1", .min = -1, .max = MOST_STEPS},
    {ARG(num_train_epochs, FIELD_NUMBER), "Passes over the data; a fraction too.", "3", .min = 1e-9, .max = 1e6},
    {ARG(per_device_train_batch_size, FIELD_INTEGER), "Rows that a rank takes through the model at once.", "8",
     .edit = EDIT_EXPERIMENT, .min = 1, .max = MOST_ROWS},
    {ARG(per_device_eval_batch_size, FIELD_INTEGER), "The same, in validation.", "8", .min = 1, .max = MOST_ROWS},
    {ARG(gradient_accumulation_steps, FIELD_INTEGER), "Batches of each rank in one update.", "1",
     .edit = EDIT_EXPERIMENT, .min = 1, .max = MOST_ROWS},
    {ARG(dataloader_drop_last, FIELD_BOOL), "Skip an epoch's last, short batch.", "false", .edit = EDIT_EXPERIMENT},
    {ARG(seed, FIELD_INTEGER), "Decides initial weights, row order and dropout.", "42", .edit = EDIT_EXPERIMENT},
    {ARG(bf16, FIELD_BOOL), "Compute in bfloat16; weights and optimizer stay fp32.", "false", .edit = EDIT_EXPERIMENT},
    {ARG(learning_rate, FIELD_NUMBER), "AdamW's peak rate.", "5e-5", .edit = EDIT_EXPERIMENT},
    {ARG(adam_beta1, FIELD_NUMBER), "AdamW's first beta.", "0.9", .edit = EDIT_EXPERIMENT, .max = 0.999999999},
    {ARG(adam_beta2, FIELD_NUMBER), "AdamW's second beta.", "0.999", .edit = EDIT_EXPERIMENT, .max = 0.999999999},
    {ARG(adam_epsilon, FIELD_NUMBER), "AdamW's epsilon.", "1e-8", .edit = EDIT_EXPERIMENT},
    {ARG(weight_decay, FIELD_NUMBER), "Not applied to norms and biases.", "0", .edit = EDIT_EXPERIMENT},
    {ARG(max_grad_norm, FIELD_NUMBER), "Clips the gradient; 0 does not.", "1", .edit = EDIT_EXPERIMENT},
    {ARG(lr_scheduler_type, FIELD_CHOICE), "The rate's course.", "linear", .edit = EDIT_EXPERIMENT,
     WORDS("linear", "cosine", "constant", "constant_with_warmup")},
    {ARG(warmup_steps, FIELD_INTEGER), "Updates of warm-up.", "0", .edit = EDIT_EXPERIMENT, .max = MOST_STEPS},
    {ARG(warmup_ratio, FIELD_NUMBER), "The same, as a share of all updates.", "0", .edit = EDIT_EXPERIMENT, .max = 1},
    {ARG(logging_strategy, FIELD_CHOICE), "When to log, besides the last step.", "steps", STRATEGIES},
    {ARG(logging_steps, FIELD_INTEGER), "Steps between logs.", "10", .min = 1, .max = MOST_STEPS},
    {ARG(logging_first_step, FIELD_BOOL), "Log step 1 too.", "false"},
    {ARG(eval_strategy, FIELD_CHOICE), "When to validate, besides the end.",
     .otherwise = "`steps` with `eval_steps`, else `no`", STRATEGIES, .old_key = "evaluation_strategy"},
    {ARG(eval_steps, FIELD_INTEGER), "Steps between validations.", .otherwise = "`logging_steps`", .min = 1,
     .max = MOST_STEPS},
    {ARG(eval_on_start, FIELD_BOOL), "Validate before the first step too.", "false"},
    {ARG(save_strategy, FIELD_CHOICE), "When to save, besides the end and every stop.", "steps", STRATEGIES},
    {ARG(save_steps, FIELD_INTEGER), "Steps between checkpoints.", "500", .min = 1, .max = MOST_STEPS},
    {ARG(save_total_limit, FIELD_INTEGER), "Checkpoints to keep; 0 keeps all.", .otherwise = "all", .max = MOST_STEPS},
    {ARG(resume_from_checkpoint, FIELD_PATH), "A checkpoint to start from, or `false` to start from none.",
     .otherwise = "the latest in `output_dir`", WORDS("false", "true")},
    {ARG(output_dir, FIELD_PATH), "Another place to write `spec.output_dir`.", .edit = EDIT_MODEL},

    INERT("dataloader_num_workers"), INERT("dataloader_persistent_workers"), INERT("dataloader_pin_memory"),
    INERT("dataloader_prefetch_factor"), INERT("ddp_backend"), INERT("ddp_broadcast_buffers"),
    INERT("ddp_bucket_cap_mb"), INERT("ddp_find_unused_parameters"), INERT("ddp_timeout"), INERT("disable_tqdm"),
    INERT("do_eval"), INERT("eval_accumulation_steps"), INERT("full_determinism"), INERT("local_rank"),
    INERT("log_level"), INERT("log_on_each_node"), INERT("logging_dir"), INERT("prediction_loss_only"),
    INERT("remove_unused_columns"), INERT("run_name"), INERT("save_on_each_node"), INERT("skip_memory_metrics"),
    INERT("torch_compile"),

    PLANNED_BUT("auto_find_batch_size", "false"), PLANNED_BUT("bf16_full_eval", "false"), PLANNED("data_seed"),
    PLANNED("deepspeed"), PLANNED_BUT("do_predict", "false"), PLANNED_BUT("eval_delay", "0"),
    PLANNED_BUT("fp16", "false"), PLANNED_BUT("fp16_full_eval", "false"), PLANNED("fsdp"),
    PLANNED_BUT("gradient_checkpointing", "false"), PLANNED("greater_is_better"),
    PLANNED_BUT("group_by_length", "false"), PLANNED_BUT("ignore_data_skip", "false"),
    PLANNED_BUT("label_smoothing_factor", "0"), PLANNED_BUT("load_best_model_at_end", "false"),
    PLANNED("lr_scheduler_kwargs"), PLANNED("metric_for_best_model"), PLANNED("neftune_noise_alpha"),
    PLANNED_BUT("optim", "adamw_torch", "adamw_torch_fused"), PLANNED_BUT("overwrite_output_dir", "false"),
    PLANNED_BUT("push_to_hub", "false"), PLANNED_BUT("report_to", "none"), PLANNED("save_epochs"),
    PLANNED_BUT("save_only_model", "false"), PLANNED_BUT("save_safetensors", "true"), PLANNED_BUT("tf32", "false"),
    PLANNED_BUT("use_cpu", "true", "false"),
    {0},
};

/* These change the experiment only through the files that they produce, which are compared by content. */
static const Field model_fields[] = {
    {"from", FIELD_PATH, offsetof(ModelSpec, from), "A Transformers folder with safetensors weights."},
    {"init", FIELD_CHOICE, offsetof(ModelSpec, init), "Where the weights start.",
     .otherwise = "`pretrained` with `from`, else `random`", .edit = EDIT_MODEL, WORDS("pretrained", "random")},
    {"config", FIELD_ANY_MAP, offsetof(ModelSpec, config),
     "Keys of `config.json`; they replace those of `from`."},
    PLANNED("revision"), PLANNED_BUT("load_in_8bit", "false"), PLANNED("adapter"),
    {0},
};

static const Field tokenizer_fields[] = {
    {"from", FIELD_PATH, offsetof(TokenizerSpec, from), "A folder with `tokenizer.json`, that file, or `bytes`.",
     .otherwise = "`model.from`, else `bytes`", WORDS("bytes")},
    PLANNED("special_tokens"),
    {0},
};

static const Field data_fields[] = {
    {"train", FIELD_PATH_LIST, offsetof(DataSpec, train), "Text or JSONL: a path, a glob or a list of them."},
    {"validation", FIELD_PATH_LIST, offsetof(DataSpec, validation), "The same, for validation."},
    {"validation_sets", FIELD_PATHS_MAP, offsetof(DataSpec, validation_sets), "Several of those, by name."},
    {"text", FIELD_TEXT, offsetof(DataSpec, text), "The column to read, or a template such as `\"Q: {question}\"`.",
     .otherwise = "`text`, or the only column"},
    {"max_length", FIELD_INTEGER, offsetof(DataSpec, max_length), "Tokens at which a row is cut.",
     .otherwise = "the model's limit, at most 1024", .min = 2, .max = 1 << 20},
    {"packing", FIELD_BOOL, offsetof(DataSpec, packing), "Join the rows and cut them into blocks of `max_length`.",
     "false"},
    {"shuffle", FIELD_BOOL, offsetof(DataSpec, shuffle), "A new seeded order of rows each epoch.", "true",
     .edit = EDIT_EXPERIMENT},
    PLANNED("validation_fraction"), PLANNED("split_seed"), PLANNED("target"), PLANNED("text_pair"), PLANNED("label"),
    PLANNED("max_target_length"), PLANNED("max_rows"),
    {0},
};

static const Field train_fields[] = {
    {"task", FIELD_CHOICE, offsetof(TrainSpec, task), "What the model learns.", "causal_lm", .edit = EDIT_MODEL,
     WORDS("causal_lm")},
    {"model", FIELD_SECTION, offsetof(TrainSpec, model), "The model.", .fields = model_fields, .required = true},
    {"tokenizer", FIELD_SECTION, offsetof(TrainSpec, tokenizer), "The tokenizer.", .fields = tokenizer_fields},
    {"data", FIELD_SECTION, offsetof(TrainSpec, data), "The rows.", .fields = data_fields, .required = true},
    {"args", FIELD_SECTION, offsetof(TrainSpec, args), "The Hugging Face Trainer's `TrainingArguments`.",
     .fields = args_fields},
    PLANNED("deepspeed"), PLANNED("lora"),
    {0},
};

static const Field range_fields[] = {
    {"min", FIELD_INTEGER, offsetof(RankRange, min), .min = 1, .max = MAX_RANKS, .required = true},
    {"max", FIELD_INTEGER, offsetof(RankRange, max), .min = 1, .max = MAX_RANKS, .required = true},
    {0},
};

static const Field rank_resource_fields[] = {
    {"cpus", FIELD_CPUS, offsetof(RankResources, millicpus),
     "Cores; a fraction too. `all` shares a whole node among the job's ranks on it.",
     .otherwise = "`all` for `train`, 1 for `command`"},
    {"memory", FIELD_SIZE, offsetof(RankResources, memory_bytes), "Set aside when placing; not enforced.",
     .otherwise = "the engine's estimate; none for `command`"},
    {"gpus", FIELD_INTEGER, offsetof(RankResources, gpus), "GPUs, for a `command`.", "0", .max = MAX_GPUS},
    {0},
};

static const Field restart_fields[] = {
    {"max_restarts", FIELD_INTEGER, offsetof(RestartPolicy, max_restarts),
     "Restarts after failures; reaching a new checkpoint refills them.", "3", .max = 1e6},
    {"grace_period", FIELD_DURATION, offsetof(RestartPolicy, grace_period_ms),
     "Time to save and end before ranks are killed.", "60s"},
    {"hang_timeout", FIELD_DURATION, offsetof(RestartPolicy, hang_timeout_ms),
     "Time without progress (for a `command`, without output) that fails the attempt.",
     .otherwise = "10m for `train`, none for `command`", .min = 1},
    {0},
};

static const Field syncset_spec_fields[] = {
    {"ranks", FIELD_RANKS, offsetof(SyncSet, ranks), "Processes in the gang, or a range: `{min: 2, max: 8}`.", "1",
     .fields = range_fields},
    {"ranks_per_node", FIELD_INTEGER, offsetof(SyncSet, ranks_per_node), "Ranks on each node.",
     .otherwise = "as few nodes as fit", .min = 1, .max = MAX_RANKS},
    {"resources", FIELD_SECTION, offsetof(SyncSet, resources), "What each rank needs.", .fields = rank_resource_fields},
    {"node_selector", FIELD_TEXT_MAP, offsetof(SyncSet, node_selector),
     "Labels that a node must have. Every node has the label `name`."},
    {"restart", FIELD_SECTION, offsetof(SyncSet, restart), "What happens after a failure.", .edit = EDIT_IN_PLACE,
     .fields = restart_fields},
    {"env", FIELD_TEXT_MAP, offsetof(SyncSet, env), "Environment variables of the ranks."},
    {"output_dir", FIELD_PATH, offsetof(SyncSet, output_dir), "Where results go, on the controller's machine.",
     .otherwise = "`runs/NAME`", .edit = EDIT_MODEL},
    {"command", FIELD_TEXT_LIST, offsetof(SyncSet, command),
     "A program and its arguments, run with no shell. `$(X)` comes from `env`."},
    {"files", FIELD_PATH_LIST, offsetof(SyncSet, files), "Files and folders copied into the command's working folder."},
    {"workdir", FIELD_TEXT, offsetof(SyncSet, workdir),
     "A folder that is on the nodes already, to run in instead of a copy of `files`; `~` is the node's home folder."},
    {"setup", FIELD_TEXT, offsetof(SyncSet, setup),
     "Bash, run first with `set -e`; the command inherits its environment."},
    {"train", FIELD_SECTION, offsetof(SyncSet, train_section), "The built-in engine, instead of a `command`.",
     .fields = train_fields, .optional = true},
    PLANNED_BUT("priority", "0"), PLANNED("time_limit"), PLANNED("after"), PLANNED("sweep"), 
    {0},
};

static const Field ssh_fields[] = {
    {"host", FIELD_TEXT, offsetof(SshSpec, host), "A host name, an address, or an alias of your SSH configuration.",
     .required = true},
    {"user", FIELD_TEXT, offsetof(SshSpec, user), "The login.", .otherwise = "as `ssh` would"},
    {"port", FIELD_INTEGER, offsetof(SshSpec, port), "sshd's port.", .otherwise = "as `ssh` would", .min = 1,
     .max = 65535},
    {"identity_file", FIELD_PATH, offsetof(SshSpec, identity_file), "A private key.", .otherwise = "as `ssh` would"},
    {"known_hosts", FIELD_PATH, offsetof(SshSpec, known_hosts), "The file that holds the host's key.",
     .otherwise = "as `ssh` would"},
    {0},
};

static const Field node_resource_fields[] = {
    {"cpus", FIELD_CPUS, offsetof(NodeResources, millicpus), "Cores.", "all"},
    {"memory", FIELD_SIZE, offsetof(NodeResources, memory_bytes), "Memory.", .otherwise = "what the agent finds"},
    {"gpu_ids", FIELD_INDEX_LIST, offsetof(NodeResources, gpu_ids), "GPUs, numbered as `nvidia-smi` does.",
     .otherwise = "what the agent finds", .max = MAX_GPUS - 1},
    {0},
};

static const Field node_spec_fields[] = {
    {"ssh", FIELD_SECTION, offsetof(NodeSpec, ssh), "How to log in. A Node without it is the controller's machine.",
     .fields = ssh_fields, .optional = true},
    {"resources", FIELD_SECTION, offsetof(NodeSpec, resources), "What Spin may use there.",
     .fields = node_resource_fields},
    {"work_dir", FIELD_TEXT, offsetof(NodeSpec, work_dir),
     "A folder on the node for the agent, its cache and its spool; a relative one starts at the home folder.",
     .otherwise = "`~/.cache/spin`"},
    {"address", FIELD_TEXT, offsetof(NodeSpec, address), "The IP address at which other ranks reach this node.",
     .otherwise = "that of the SSH connection"},
    {"timeout", FIELD_DURATION, offsetof(NodeSpec, timeout_ms), "Silence that makes the node Unreachable.", "30s",
     .min = 1},
    {0},
};

static const Field metadata_fields[] = {
    {"name", FIELD_NAME, offsetof(struct Metadata, name), "Up to 63 letters, digits, `.`, `_` and `-`.",
     .required = true},
    {"labels", FIELD_TEXT_MAP, offsetof(struct Metadata, labels), "Any keys and values."},
    {0},
};

#define DOCUMENT(kind_name, spec_fields, spec_required) \
    {"apiVersion", FIELD_CHOICE, offsetof(Header, api_version), "The format.", WORDS("spin/v1"), .required = true}, \
    {"kind", FIELD_CHOICE, offsetof(Header, kind), "The kind.", WORDS(kind_name), .required = true}, \
    {"metadata", FIELD_SECTION, offsetof(Header, metadata), "Its name and labels.", .edit = EDIT_IN_PLACE, \
     .fields = metadata_fields, .required = true}, \
    {"spec", FIELD_SECTION, 0, "What it is.", .fields = (spec_fields), .required = (spec_required)}

const Field syncset_fields[] = {DOCUMENT("SyncSet", syncset_spec_fields, true), {0}};
const Field node_fields[] = {DOCUMENT("Node", node_spec_fields, false), {0}};
/* clang-format on */
