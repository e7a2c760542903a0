/* The fields of `spec.train.args`: Transformers' TrainingArguments, and what TRL's configurations add to them. */
#include "syncset/spec/args_fields.h"

#include "syncset/spec/field_tables.h"

static bool is_url(const char *text)
{
    return strstr(text, "://");
}

/* clang-format off */
#define ARG(name, type) #name, type, offsetof(TrainArgs, name)
#define STRATEGIES WORDS("no", "steps", "epoch")
#define MOST_EPOCHS 1e6
#define KWARG(name, type) #name, type, offsetof(ScheduleKwargs, name)
#define CURVES WORDS("linear", "cosine", "1-sqrt")
#define SWITCH(name, place) {name, FIELD_ALIAS, .otherwise = (place), WORDS("true", "false")}

static const Field kwargs_fields[] = {
    {KWARG(min_lr, FIELD_NUMBER), "The rate at which `cosine_with_min_lr` ends."},
    {KWARG(min_lr_rate, FIELD_NUMBER), "The same, as a share of `learning_rate`.", .max = 1},
    {KWARG(num_cycles, FIELD_NUMBER), "Periods of the cosine in the decay.", .otherwise = "0.5", .min = 1e-9},
    {KWARG(num_decay_steps, FIELD_INTEGER), "Updates of the decay of `warmup_stable_decay`.", .max = MOST_STEPS},
    {KWARG(num_stable_steps, FIELD_INTEGER), "Its updates at the peak rate.", .otherwise = "all the others",
     .max = MOST_STEPS},
    {KWARG(warmup_type, FIELD_CHOICE), "The shape of its warm-up.", .otherwise = "`linear`", CURVES},
    {KWARG(decay_type, FIELD_CHOICE), "The shape of its decay.", .otherwise = "`cosine`", CURVES},
    {KWARG(min_lr_ratio, FIELD_NUMBER), "The share of `learning_rate` at which it starts and ends.", .otherwise = "0",
     .max = 1},
    END_OF_PASTED,
};

static const Field accelerator_fields[] = {
    QUIET("dispatch_batches"), QUIET("even_batches"), QUIET("non_blocking"), QUIET("use_seedable_sampler"),
    PLANNED("gradient_accumulation_kwargs"),
    UNSUPPORTED("split_batches", "train_batch_size in train.deepspeed fixes the global batch", "false"),
    END_OF_PASTED,
};

const Field args_fields[] = {
    {ARG(do_train, FIELD_BOOL), "`false` only evaluates.", "true", .edit = EDIT_EXPERIMENT},
    {ARG(max_steps, FIELD_INTEGER), "Updates to run; -1 goes by epochs.", "-1", .min = -1, .max = MOST_STEPS},
    {ARG(num_train_epochs, FIELD_NUMBER), "Passes over the data; a fraction too.", "3", .min = 1e-9, .max = MOST_EPOCHS},
    {ARG(per_device_train_batch_size, FIELD_INTEGER),
     "Rows that a rank takes through the model at once. `auto` [takes what fits](training.md#a-batch-that-fits-by-itself).",
     G_STRINGIFY(DEFAULT_MICRO_BATCH), .edit = EDIT_EXPERIMENT, .min = 1, .max = MAX_GLOBAL_BATCH, WORDS("auto")},
    {ARG(per_device_eval_batch_size, FIELD_INTEGER), "The same, in validation.", "8", .min = 1, .max = MOST_ROWS},
    {ARG(gradient_accumulation_steps, FIELD_INTEGER), "Batches of each rank in one update.", "1",
     .edit = EDIT_EXPERIMENT, .min = 1, .max = MAX_GLOBAL_BATCH},
    {ARG(dataloader_drop_last, FIELD_BOOL), "Skip an epoch's last, short batch.", "false", .edit = EDIT_EXPERIMENT},
    {ARG(seed, FIELD_INTEGER), "Decides initial weights, row order and dropout.", "42", .edit = EDIT_EXPERIMENT},
    {ARG(data_seed, FIELD_INTEGER), "Decides the row order.", .otherwise = "`seed`", .edit = EDIT_EXPERIMENT},
    {ARG(bf16, FIELD_BOOL), "Compute in bfloat16; the weights and their updates stay fp32.", "false", .edit = EDIT_EXPERIMENT},
    {ARG(fp16, FIELD_BOOL), "Likewise in IEEE halves, with a dynamic loss scale.", "false", .edit = EDIT_EXPERIMENT},
    {ARG(tf32, FIELD_BOOL), "Let a GPU round the operands of fp32 matmuls to TF32, which is faster.", "false",
     .edit = EDIT_EXPERIMENT},
    {ARG(gradient_checkpointing, FIELD_BOOL), "Compute each block again in the backward pass, to save memory.",
     .otherwise = "`false`; with a batch size of `auto`, as needed"},
    {ARG(optim, FIELD_CHOICE), "AdamW, with its moments in fp32 or [in 8 bits](training.md#8-bit-adamw).", "adamw_torch",
     .edit = EDIT_EXPERIMENT, WORDS("adamw_torch", "adamw_8bit", "adamw_torch_8bit", "adamw_torch_fused",
                                    "adamw_bnb_8bit", "paged_adamw_8bit", "paged_adamw_32bit")},
    {ARG(learning_rate, FIELD_NUMBER), "AdamW's peak rate. In `dpo` its default is 1e-6.", "5e-5", .edit = EDIT_EXPERIMENT},
    {ARG(adam_beta1, FIELD_NUMBER), "AdamW's first beta.", "0.9", .edit = EDIT_EXPERIMENT, .max = MOST_BETA},
    {ARG(adam_beta2, FIELD_NUMBER), "AdamW's second beta.", "0.999", .edit = EDIT_EXPERIMENT, .max = MOST_BETA},
    {ARG(adam_epsilon, FIELD_NUMBER), "AdamW's epsilon.", "1e-8", .edit = EDIT_EXPERIMENT},
    {ARG(weight_decay, FIELD_NUMBER), "Not applied to norms and biases.", "0", .edit = EDIT_EXPERIMENT},
    {ARG(max_grad_norm, FIELD_NUMBER), "Clips the gradient; 0 does not.", "1", .edit = EDIT_EXPERIMENT},
    {ARG(lr_scheduler_type, FIELD_CHOICE), "The [learning-rate schedule](training.md#learning-rate-schedules).", "linear", .edit = EDIT_EXPERIMENT,
     WORDS("linear", "cosine", "constant", "constant_with_warmup", "cosine_with_min_lr", "warmup_stable_decay")},
    {ARG(lr_scheduler_kwargs, FIELD_SECTION), "The schedule's own arguments.", .edit = EDIT_EXPERIMENT,
     .fields = kwargs_fields, .optional = true},
    {ARG(warmup_steps, FIELD_STEPS), "Updates of warm-up.", "0", .edit = EDIT_EXPERIMENT, .max = MOST_STEPS},
    {ARG(warmup_ratio, FIELD_NUMBER), "The same, as a share of all updates.", "0", .edit = EDIT_EXPERIMENT, .max = 1},
    {ARG(logging_strategy, FIELD_CHOICE), "When to log, besides the last step.", "steps", STRATEGIES},
    {ARG(logging_steps, FIELD_STEPS), "Steps between logs.", "10", .min = 1, .max = MOST_STEPS},
    {ARG(logging_first_step, FIELD_BOOL), "Log step 1 too.", "false"},
    {ARG(report_to, FIELD_CHOICE_LIST),
     "Whether to write [TensorBoard's events](training.md#tensorboard); `wandb` and `all` also print how to upload them.",
     .otherwise = "`tensorboard`", WORDS("tensorboard", "wandb", "all", "none")},
    {ARG(logging_dir, FIELD_PATH), "The events go in a folder of this one, named as the job.",
     .otherwise = "they go in `output_dir/tensorboard`", .or_name = is_url},
    {ARG(eval_strategy, FIELD_CHOICE), "When to validate, besides the end.",
     .otherwise = "`steps` with `eval_steps`, `epoch` with `eval_epochs`, else `no`", STRATEGIES, .old_key = "evaluation_strategy"},
    {ARG(eval_steps, FIELD_STEPS), "Steps between validations.", .otherwise = "`logging_steps`", .min = 1,
     .max = MOST_STEPS},
    {ARG(eval_epochs, FIELD_INTEGER), "Epochs between validations.", "1", .min = 1, .max = MOST_EPOCHS},
    {ARG(eval_delay, FIELD_NUMBER), "Steps or epochs, as `eval_strategy` counts, before the first validation.", "0"},
    {ARG(eval_on_start, FIELD_BOOL), "Validate before the first step too.", "false"},
    {ARG(save_strategy, FIELD_CHOICE), "When to save, besides the end and every stop. `best`: at each best validation.",
     .otherwise = "`epoch` with `save_epochs`, else `steps`", WORDS("no", "steps", "epoch", "best")},
    {ARG(save_steps, FIELD_STEPS), "Steps between checkpoints.", "500", .min = 1, .max = MOST_STEPS},
    {ARG(save_epochs, FIELD_INTEGER), "Epochs between checkpoints.", "1", .min = 1, .max = MOST_EPOCHS},
    {ARG(save_total_limit, FIELD_INTEGER), "Checkpoints to keep; 0 keeps all.", .otherwise = "all", .max = MOST_STEPS},
    {ARG(load_best_model_at_end, FIELD_BOOL), "The final model is that of the best validation, which is always saved.",
     "false"},
    {ARG(metric_for_best_model, FIELD_TEXT),
     "`loss`, `perplexity`, `accuracy`, [one of a classifier](classification.md#the-three-problem-types) such as `f1`, or [one of `dpo`](dpo.md#what-is-logged) such as `rewards/accuracies`; with several sets, `SET_loss`. Rotation spares the best checkpoint.",
     .otherwise = "`loss`, if a setting needs one"},
    {ARG(greater_is_better, FIELD_BOOL), "Of that metric.", .otherwise = "`true`, but for loss, perplexity and `mse`"},
    {ARG(early_stopping_patience, FIELD_INTEGER),
     "[Ends the run](training.md#stopping-early) after this many validations in a row with no gain in that metric.",
     .otherwise = "never", .min = 1, .max = MOST_STEPS},
    {ARG(early_stopping_threshold, FIELD_NUMBER), "Only a gain of more than this counts.", "0"},
    {ARG(assistant_only_loss, FIELD_BOOL),
     "TRL's. `true` is `data.score: assistant`, and refuses data without conversations. `false` is `data.score: unprompted`.",
     .otherwise = "`data.score` decides"},
    {"beta", FIELD_NUMBER, offsetof(TrainArgs, dpo.beta), "In [`dpo`](dpo.md), how closely the model is held to its start.",
     .otherwise = "0.1", .edit = EDIT_EXPERIMENT, .min = 1e-9},
    {"loss_type", FIELD_CHOICE_LIST, offsetof(TrainArgs, dpo.loss_type),
     "In `dpo`, `sigmoid` or `ipo`. The other tasks compute `nll`, which `chunked_nll` means too.", .otherwise = "`sigmoid`",
     .edit = EDIT_EXPERIMENT, WORDS("sigmoid", "ipo", "nll", "chunked_nll")},
    {"disable_dropout", FIELD_BOOL, offsetof(TrainArgs, dpo.disable_dropout),
     "In `dpo`, turns off the model's dropout and the adapter's.", .otherwise = "`true`", .edit = EDIT_EXPERIMENT},
    {ARG(resume_from_checkpoint, FIELD_PATH), "A checkpoint to start from, or `false` to start from none.",
     .otherwise = "the latest in `output_dir`", WORDS("false", "true")},
    {ARG(output_dir, FIELD_PATH), "Another place to write `spec.output_dir`.", .edit = EDIT_MODEL},
    {ARG(deepspeed, FIELD_PATH_OR_MAP), "Another place to write `spec.train.deepspeed`."},
    {"accelerator_config", FIELD_SECTION, .doc = "Accelerate's settings.", .fields = accelerator_fields, .optional = true},

    ALIAS("activation_checkpointing", "train.args.gradient_checkpointing"), SWITCH("use_cpu", "resources.gpus"),
    {"train_sampling_strategy", FIELD_ALIAS, .otherwise = "train.data.shuffle", WORDS("random", "sequential")},

    /* These ask for what Spin does anyway, or matter only with something that is refused. */
    QUIET("activation_checkpointing_kwargs"), QUIET("batch_eval_metrics"), QUIET("dataloader_in_order"),
    QUIET("do_eval"), QUIET("enable_jit_checkpoint"), QUIET("eval_do_concat_batches"), QUIET("eval_use_gather_object"),
    QUIET("fsdp_config"), QUIET("full_determinism"), QUIET("gradient_checkpointing_kwargs"), QUIET("hub_always_push"),
    QUIET("hub_model_id"), QUIET("hub_private_repo"), QUIET("hub_revision"), QUIET("hub_strategy"),
    QUIET("length_column_name"), QUIET("liger_kernel_config"), QUIET("logging_nan_inf_filter"), QUIET("project"),
    QUIET("remove_unused_columns"), QUIET("restore_callback_states_from_checkpoint"), QUIET("trackio_bucket_id"),
    QUIET("trackio_space_id"), QUIET("trackio_static_space_id"), QUIET("use_cache"),

    /* The values are Transformers' defaults. */
    INERT("dataloader_multiprocessing_context"), INERT_BUT("dataloader_num_workers", "0"),
    INERT("dataloader_persistent_workers"), INERT_BUT("dataloader_pin_memory", "true"),
    INERT("dataloader_prefetch_factor"), INERT("ddp_backend"), INERT("ddp_broadcast_buffers"),
    INERT("ddp_bucket_cap_mb"), INERT("ddp_find_unused_parameters"), INERT("ddp_static_graph"),
    INERT_BUT("ddp_timeout", "1800"), INERT("debug"), INERT("disable_tqdm"), INERT("eval_accumulation_steps"),
    INERT_BUT("hub_token", "<HUB_TOKEN>"), INERT("include_for_metrics"), INERT("include_num_input_tokens_seen"),
    INERT("label_names"), INERT_BUT("local_rank", "-1"), INERT_BUT("log_level", "passive"),
    INERT_BUT("log_level_replica", "warning"), INERT_BUT("log_on_each_node", "true"), INERT("prediction_loss_only"),
    INERT("run_name"), INERT("save_on_each_node"), INERT_BUT("skip_memory_metrics", "true"), INERT("torch_compile"),
    INERT("torch_compile_backend"), INERT("torch_compile_mode"), INERT("torch_empty_cache_steps"),
    INERT("use_liger_kernel"),

    UNSUPPORTED("auto_find_batch_size", "\"per_device_train_batch_size: auto\" finds a batch that fits", "false"),
    UNSUPPORTED("average_tokens_across_devices", "the loss is always the mean over the global batch", "true"),
    UNSUPPORTED("bf16_full_eval", "validation has the precision of training", "false"),
    UNSUPPORTED("do_predict", "`spinctl predict` answers a file", "false"),
    UNSUPPORTED("fp16_full_eval", "validation has the precision of training", "false"),
    UNSUPPORTED("fsdp", "ZeRO stage 3 in train.deepspeed shards a model", "false"),
    UNSUPPORTED("group_by_length", "rows are never padded, so it would save nothing", "false"),
    PLANNED_BUT("ignore_data_skip", "false"), PLANNED_BUT("label_smoothing_factor", "0"),
    PLANNED_BUT("neftune_noise_alpha", "0"),
    PLANNED_BUT("optim_args", "false"), PLANNED("optim_target_modules"),
    UNSUPPORTED("overwrite_output_dir", "`apply --fresh` starts again", "false"), PLANNED("parallelism_config"),
    UNSUPPORTED("push_to_hub", "upload the result with `hf upload`", "false"),
    UNSUPPORTED("save_only_model", "a job resumes from its checkpoints, and save_total_limit bounds their size", "false"),
    PLANNED_BUT("save_safetensors", "true"),

    /* Those of Seq2SeqTrainingArguments. */
    PLANNED("generation_config"), QUIET("generation_max_length"), QUIET("generation_num_beams"),
    UNSUPPORTED("predict_with_generate", "`spinctl predict` scores a finished model's answers", "false"),
    UNSUPPORTED("sortish_sampler", "rows are never padded, so it would save nothing", "false"),

    /* TRL's. */
    ALIAS("chat_template_path", "train.data.chat_template"),
    SWITCH("completion_only_loss", "train.data.score"), ALIAS("dataset_text_field", "train.data.text"),
    ALIAS("eos_token", "train.tokenizer.special_tokens.eos_token"), ALIAS("max_length", "train.data.max_length"),
    ALIAS("max_seq_length", "train.data.max_length"), ALIAS("packing", "train.data.packing"),
    ALIAS("pad_token", "train.tokenizer.special_tokens.pad_token"),

    QUIET("pad_to_multiple_of"), QUIET("padding_free"), QUIET("shuffle_dataset"),
    INERT("activation_offloading"), INERT("dataset_num_proc"), INERT("trust_remote_code"),

    UNSUPPORTED("dataset_kwargs", "train.data says how rows are read", NULL),
    UNSUPPORTED("eval_packing", "train.data.packing holds for validation too", NULL),
    UNSUPPORTED("model_init_kwargs", "train.model has revision and config, and bf16 sets the precision", NULL),
    PLANNED_BUT("packing_strategy", "bfd"), PLANNED_BUT("router_aux_loss_coef", "0"),
    PLANNED_BUT("truncation_mode", "keep_start"),

    /* Those of TRL's DPOConfig. The reference's log-probabilities are always computed beforehand. */
    QUIET("discopop_tau"), QUIET("f_alpha_divergence_coef"), QUIET("precompute_ref_log_probs"),
    QUIET("ref_model_mixup_alpha"), QUIET("ref_model_sync_steps"), INERT("precompute_ref_batch_size"),

    PLANNED_BUT("f_divergence_type", "reverse_kl"), PLANNED_BUT("label_smoothing", "0"), PLANNED("ld_alpha"),
    PLANNED("loss_weights"), PLANNED_BUT("use_weighting", "false"),
    UNSUPPORTED("max_completion_length", "max_length cuts a prompt and its answer together", NULL),
    UNSUPPORTED("max_prompt_length", "max_length cuts a prompt and its answer together", NULL),
    UNSUPPORTED("sync_ref_model", "the reference is always the model at the start", "false"),
    END_OF_PASTED,
};
/* clang-format on */
