#include "syncset/spec/train_spec.h"

#include <math.h>

const char *const task_names[] = {"causal_lm", "seq2seq", "classification", NULL};

const TaskRules task_rules[] = {
    [TASK_CAUSAL_LM] = {.has_perplexity = true},
    [TASK_SEQ2SEQ] = {.needs_target = true, .has_perplexity = true},
    [TASK_CLASSIFICATION] = {.takes_label = true},
};
G_STATIC_ASSERT(G_N_ELEMENTS(task_rules) + 1 == G_N_ELEMENTS(task_names));

int64_t train_global_batch_size(const TrainArgs *args, int64_t ranks)
{
    return args->train_batch_size != UNSET
               ? args->train_batch_size
               : args->per_device_train_batch_size * args->gradient_accumulation_steps * ranks;
}

int64_t train_steps_per_epoch(const TrainArgs *args, int64_t rows, int64_t global_batch_size)
{
    return (rows + (args->dataloader_drop_last ? 0 : global_batch_size - 1)) / global_batch_size;
}

int64_t train_max_steps(const TrainArgs *args, int64_t rows, int64_t global_batch_size)
{
    if (!args->do_train)
        return 0;
    if (args->max_steps != UNSET)
        return args->max_steps;
    return (int64_t)ceil(args->num_train_epochs * (double)train_steps_per_epoch(args, rows, global_batch_size));
}

static int64_t interval(Strategy strategy, int64_t steps, int64_t epochs_in_steps)
{
    return strategy == EVERY_STEPS ? steps : strategy == EVERY_EPOCH ? epochs_in_steps : 0;
}

int64_t train_save_interval(const TrainArgs *args, int64_t steps_per_epoch)
{
    return interval(args->save_strategy, args->save_steps, args->save_epochs * steps_per_epoch);
}

int64_t train_eval_interval(const TrainArgs *args, int64_t steps_per_epoch)
{
    return interval(args->eval_strategy, args->eval_steps, args->eval_epochs * steps_per_epoch);
}
