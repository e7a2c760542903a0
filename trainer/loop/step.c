#include "trainer/loop/step.h"

#include <math.h>

#include "trainer/device/preference.h"
#include "trainer/loop/optimizer.h"
#include "trainer/loop/reference.h"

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
    reference_select(rank, rank->train_rows);
    if (!rank_run_rows(rank, rank->train_rows, batch, rank->args->per_device_train_batch_size, pass, error) ||
        !rank_wait_for_peers(rank, error) ||
        !rank_reduce_stats(rank, optimizer_gradient_squares(rank->parameters), &total, error))
        return false;
    step->loss = total.score.loss / targets;
    step->preference = preference_score_mean(&total.preference, targets);
    step->gradient_norm = sqrt(total.gradient_squares) / loss_scale;
    return true;
}

void step_apply(Trainer *rank, const Step *step)
{
    optimizer_update(rank->parameters, rank->args, rank->state.updates, step->learning_rate, step->gradient_norm,
                     step->loss_scale);
}
