#include "syncset/spec/train_spec.h"

#include <math.h>

const char *const task_names[] = {"causal_lm", "seq2seq", "classification", "dpo", NULL};

const char *const problem_type_names[] = {"single_label_classification", "multi_label_classification", "regression",
                                          NULL};

const TaskRules task_rules[] = {
    [TASK_CAUSAL_LM] = {.has_perplexity = true},
    [TASK_SEQ2SEQ] = {.needs_target = true, .has_perplexity = true},
    [TASK_CLASSIFICATION] = {.takes_label = true},
    [TASK_DPO] = {.takes_pairs = true},
};
G_STATIC_ASSERT(G_N_ELEMENTS(task_rules) + 1 == G_N_ELEMENTS(task_names));

int64_t train_global_batch_size(const TrainArgs *args, int64_t ranks)
{
    int64_t micro = train_fits_itself(args) ? DEFAULT_MICRO_BATCH : args->per_device_train_batch_size;

    return args->train_batch_size != UNSET ? args->train_batch_size : micro * args->gradient_accumulation_steps * ranks;
}

int64_t train_steps_per_epoch(const TrainArgs *args, int64_t rows, int64_t global_batch_size)
{
    return (rows + (args->dataloader_drop_last ? 0 : global_batch_size - 1)) / global_batch_size;
}

static int64_t count_run(const TrainArgs *args, int64_t steps_per_epoch)
{
    return args->max_steps != UNSET ? args->max_steps : (int64_t)ceil(args->num_train_epochs * (double)steps_per_epoch);
}

int64_t train_max_steps(const TrainArgs *args, int64_t rows, int64_t global_batch_size)
{
    return args->do_train ? count_run(args, train_steps_per_epoch(args, rows, global_batch_size)) : 0;
}

int64_t train_count_steps(double steps, int64_t max_steps)
{
    return (int64_t)(steps < 1 ? ceil(steps * (double)max_steps) : steps);
}

static int64_t interval(Strategy strategy, int64_t steps, int64_t epochs_in_steps)
{
    return strategy == EVERY_STEPS ? steps : strategy == EVERY_EPOCH ? epochs_in_steps : 0;
}

int64_t train_save_interval(const TrainArgs *args, int64_t steps_per_epoch)
{
    return interval(args->save_strategy, train_count_steps(args->save_steps, count_run(args, steps_per_epoch)),
                    args->save_epochs * steps_per_epoch);
}

int64_t train_eval_interval(const TrainArgs *args, int64_t steps_per_epoch)
{
    return interval(args->eval_strategy, train_count_steps(args->eval_steps, count_run(args, steps_per_epoch)),
                    args->eval_epochs * steps_per_epoch);
}
