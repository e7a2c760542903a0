/* The life of a rank: step, log, evaluate and save until it is done or told otherwise. */
#include "trainer/train.h"

#include <math.h>

#include "trainer/loop/step.h"

#define ORDER_POLL_US 1000

/* Counts the time of steps alone, not that of evaluating or saving. */
typedef struct {
    int64_t tokens, elapsed_us;
} Pace;

static double tokens_per_second(Pace pace)
{
    return (double)pace.tokens * G_USEC_PER_SEC / (double)MAX(pace.elapsed_us, 1);
}

static bool is_due(const TrainState *state, Strategy strategy, int64_t interval)
{
    return (strategy == EVERY_STEPS && state->step % interval == 0) ||
           (strategy == EVERY_EPOCH && state->cursor.rows == 0);
}

static bool has_steps_left(const Rank *rank)
{
    return rank->state.step < rank->max_steps;
}

static bool has_unsaved_steps(const Rank *rank)
{
    return rank->state.step > rank->start_step;
}

static bool refuse_divergence(const Rank *rank, const Step *step, GError **error)
{
    Moment moment = {rank->state.step + 1, rank->max_steps, sampler_epochs(rank->sampler, step->cursor)};

    report_training(rank->setup, moment, (TrainingFigures){step->loss, step->learning_rate, step->gradient_norm, NAN});
    return fail(error, SPIN_ERROR_INPUT,
                "training diverged at step %" G_GINT64_FORMAT
                ": the loss is %g and the gradient's norm %g; try a lower learning_rate",
                moment.step, fabs(step->loss), fabs(step->gradient_norm));
}

static void log_if_due(Rank *rank, const Step *step, Pace *unlogged)
{
    const TrainArgs *args = rank->args;
    TrainState *state = &rank->state;

    if (!is_due(state, args->logging_strategy, args->logging_steps) && has_steps_left(rank) &&
        !(args->logging_first_step && state->step == 1))
        return;
    report_training(rank->setup, rank_moment(rank),
                    (TrainingFigures){state->unlogged_loss / (double)state->unlogged_steps, step->learning_rate,
                                      step->gradient_norm, tokens_per_second(*unlogged)});
    state->unlogged_loss = 0;
    state->unlogged_steps = 0;
    *unlogged = (Pace){0};
}

static void note_step(Rank *rank, const Step *step, Pace pace)
{
    Progress *progress = &rank->progress;
    bool urgent = !progress->has_stepped || !has_steps_left(rank) || rank->stopping;

    progress->step = rank->state.step;
    progress->has_stepped = progress->has_news = true;
    progress->loss = step->loss;
    progress->tokens_per_second = tokens_per_second(pace);
    report_progress(rank->setup, progress, urgent);
}

static bool take_step(Rank *rank, Pace *unlogged, GError **error)
{
    int64_t began_us = g_get_monotonic_time();
    Step step;

    if (!step_compute(rank, &step, error))
        return false;
    if (!isfinite(step.loss) || !isfinite(step.gradient_norm))
        return refuse_divergence(rank, &step, error);
    step_apply(rank, &step);
    rank->state.evaluation_due = is_due(&rank->state, rank->args->eval_strategy, rank->args->eval_steps);

    Pace pace = {step.tokens, g_get_monotonic_time() - began_us};
    unlogged->tokens += pace.tokens;
    unlogged->elapsed_us += pace.elapsed_us;
    note_step(rank, &step, pace);
    log_if_due(rank, &step, unlogged);
    return true;
}

static bool evaluate_if_due(Rank *rank, GError **error)
{
    TrainState *state = &rank->state;

    /* Also when resumed at the end, since the validation data may be new. */
    if (!has_steps_left(rank))
        state->evaluation_due = true;
    return !state->evaluation_due || evaluate(rank, error);
}

/* One at a time, which bounds the memory for copies. */
static bool begin_save(Rank *rank, SaveKind kind, GError **error)
{
    if (!rank_wait_for_save(rank, error))
        return false;
    rank->save = save_begin(rank->setup, rank->parameters, &rank->state, kind, error);
    return rank->save && rank_advance(rank, error);
}

static bool goes_on(const Rank *rank)
{
    return has_steps_left(rank) && !rank->stopping;
}

static bool train(Rank *rank, GError **error)
{
    const TrainArgs *args = rank->args;
    Pace unlogged = {0};

    if (!rank_wait_for_peers(rank, error) || !evaluate_if_due(rank, error))
        return false;
    while (goes_on(rank)) {
        if (!take_step(rank, &unlogged, error) || !evaluate_if_due(rank, error))
            return false;
        if (goes_on(rank) && is_due(&rank->state, args->save_strategy, args->save_steps) &&
            !begin_save(rank, SAVE_AND_GO_ON, error))
            return false;
    }
    return !has_unsaved_steps(rank) || (begin_save(rank, SAVE_AND_END, error) && rank_wait_for_save(rank, error));
}

/* No rank ends before all have saved: if one dies first, another can still rescue the step. */
static bool leave_gang(Rank *rank, GError **error)
{
    rank->collectives->leave(rank->collectives);
    rank->progress.collectives++;
    rank->progress.has_news = true;
    return rank_wait_for_peers(rank, error);
}

static RankEnd halt(Rank *rank, const GError *cause, GError **error)
{
    const RankSetup *setup = rank->setup;
    json_int_t step = has_unsaved_steps(rank) ? rank->state.step : -1;
    RankOrder order;

    rank->collectives->abandon(rank->collectives);
    say("step %" G_GINT64_FORMAT ": halted: %s", rank->state.step, cause->message);
    setup->report(json_pack("{ss sI}", "type", "halted", "step", step));
    while ((order = setup->order()) < ORDER_RESCUE)
        g_usleep(ORDER_POLL_US);
    if (order == ORDER_LEAVE || step < 0)
        return RANK_HALTED;

    Save *rescue = save_begin(setup, rank->parameters, &rank->state, SAVE_RESCUE, error);
    return rescue && save_end(rescue, error) ? RANK_HALTED : RANK_FAILED;
}

/* A fault that all ranks find at once, such as a NaN, must not look like a lost peer to the slower ones. */
static void fail_together(Rank *rank)
{
    rank_wait_for_save(rank, NULL);
    leave_gang(rank, NULL);
}

RankEnd train_rank(const RankSetup *setup, GError **error)
{
    /* Static, since after a halt or a failure other threads may use it until the process ends. */
    static Rank rank;
    g_autoptr(GError) cause = NULL;

    g_assert(!rank.setup);
    bool opened = rank_open(&rank, setup, &cause);
    if (opened && train(&rank, &cause) && leave_gang(&rank, &cause)) {
        bool finished = !has_steps_left(&rank) && !rank.state.evaluation_due;

        rank_close(&rank);
        return finished ? RANK_FINISHED : RANK_STOPPED;
    }
    if (g_error_matches(cause, SPIN_ERROR, SPIN_ERROR_UNREACHABLE))
        return halt(&rank, cause, error);
    if (opened && g_error_matches(cause, SPIN_ERROR, SPIN_ERROR_INPUT))
        fail_together(&rank);
    g_propagate_error(error, g_steal_pointer(&cause));
    return RANK_FAILED;
}
