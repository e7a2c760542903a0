#include "trainer/loop/step.h"

#include <math.h>

#include "trainer/loop/optimizer.h"

bool step_compute(Trainer *rank, double loss_scale, Step *step, GError **error)
{
    const TrainState *state = &rank->state;
    StepStats total;

    step->loss_scale = loss_scale;
    step->cursor = state->cursor;
    Selection batch = sampler_next(rank->sampler, &step->cursor);
    BatchSize amount = selection_size(batch, rank->train_rows);
    step->tokens = amount.tokens;

    double targets = (double)amount.targets;
    Pass pass = {.training = true,
                 .dropout_key = random_derive(random_root(rank->args->seed, RANDOM_DROPOUT), state->step),
                 .loss_scale = (float)(loss_scale / targets)};
    if (!rank_run_rows(rank, rank->train_rows, batch, rank->args->per_device_train_batch_size, pass, error) ||
        !rank_wait_for_peers(rank, error) ||
        !rank_reduce_stats(rank, optimizer_gradient_squares(rank->parameters), &total, error))
        return false;
    step->loss = total.score.loss / targets;
    step->gradient_norm = sqrt(total.gradient_squares) / loss_scale;
    return true;
}

void step_apply(Trainer *rank, const Step *step)
{
    optimizer_update(rank->parameters, rank->args, rank->state.updates, step->learning_rate, step->gradient_norm,
                     step->loss_scale);
}

/* The ranks meet after each batch, so that a stop is prompt. */
static bool evaluate_set(Trainer *rank, ValidationSet *set, GError **error)
{
    int64_t began_us = g_get_monotonic_time(), rows = row_file_count(set->rows), done = 0, targets = 0;
    Score total = {0};

    while (done < rows && !rank->stopping) {
        Selection round = {NULL, done,
                           MIN(rank->args->per_device_eval_batch_size * rank->setup->world_size, rows - done)};
        StepStats stats;

        if (!rank_run_rows(rank, set->rows, round, round.count, (Pass){0}, error) ||
            !rank_reduce_stats(rank, 0, &stats, error))
            return false;
        total.loss += stats.score.loss;
        total.correct += stats.score.correct;
        targets += selection_size(round, set->rows).targets;
        done += round.count;
    }
    set->metrics = (EvaluationMetrics){total.loss / (double)targets, total.correct / (double)targets,
                                       (double)(g_get_monotonic_time() - began_us) / G_USEC_PER_SEC, done,
                                       task_rules[rank->setup->spec->task].has_perplexity};
    return true;
}

bool evaluate(Trainer *rank, GError **error)
{
    ValidationSet *sets = (ValidationSet *)rank->validation_sets->data;
    size_t n_sets = rank->validation_sets->len;

    for (size_t i = 0; i < n_sets; i++) {
        if (!evaluate_set(rank, &sets[i], error))
            return false;
        if (sets[i].metrics.rows < row_file_count(sets[i].rows))
            return true;
    }
    json_array_clear(rank->best.latest);
    for (size_t i = 0; i < n_sets; i++) {
        json_array_append_new(rank->best.latest, report_evaluation(rank->setup, rank_position(rank), sets[i].name,
                                                                   sets[i].checksum.hex, sets[i].metrics));
        if (!isfinite(sets[i].metrics.loss))
            return fail(error, SPIN_ERROR_INPUT, "at step %" G_GINT64_FORMAT " the loss on \"%s\" is %g",
                        rank->state.step, sets[i].name, sets[i].metrics.loss);
    }
    rank->state.evaluation_due = false;
    return true;
}
