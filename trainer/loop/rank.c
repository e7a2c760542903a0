#include "trainer/loop/rank.h"

#define POLL_US 1000

static bool obey_orders(Rank *rank, GError **error)
{
    report_progress(rank->setup, &rank->progress, false);
    return rank->setup->order() < ORDER_HALT || fail(error, SPIN_ERROR_UNREACHABLE, "the gang is broken");
}

bool rank_advance(Rank *rank, GError **error)
{
    rank->progress.has_news = true;
    if (rank->save && save_is_finished(rank->save) && !save_end(g_steal_pointer(&rank->save), error))
        return false;
    return obey_orders(rank, error) && rank->collectives->wait(rank->collectives, 0, error) != COLLECTIVES_FAILED;
}

bool rank_wait_for_peers(Rank *rank, GError **error)
{
    CollectivesState state;

    while ((state = rank->collectives->wait(rank->collectives, POLL_US, error)) == COLLECTIVES_BUSY)
        if (!obey_orders(rank, error))
            return false;
    return state == COLLECTIVES_DONE;
}

bool rank_wait_for_save(Rank *rank, GError **error)
{
    if (!rank->save)
        return true;
    for (; !save_is_finished(rank->save); g_usleep(POLL_US))
        if (!obey_orders(rank, error))
            return false;
    rank->progress.has_news = true;
    return save_end(g_steal_pointer(&rank->save), error);
}

static bool may_go_on(void *context)
{
    Rank *rank = context;

    return rank_advance(rank, &rank->interruption);
}

bool rank_run_pass(Rank *rank, const Batch *batch, Pass pass, GError **error)
{
    pass.score = &rank->figures->score;
    pass.hooks.may_go_on = may_go_on;
    pass.hooks.context = rank;
    model_run(rank->model, rank->tape, batch, pass);
    if (!rank->interruption)
        return true;
    g_propagate_error(error, g_steal_pointer(&rank->interruption));
    return false;
}

bool rank_sum_scores(Rank *rank, Score *total, GError **error)
{
    Device *device = rank->device;

    device->download(device, &rank->tally.score, &rank->figures->score, sizeof(Score));
    device->zero(device, &rank->figures->score, sizeof(Score));
    if (!device->check(device, error))
        return false;

    rank->tally.stops = rank->setup->order() == ORDER_STOP;
    rank->collectives->sum_on_host(rank->collectives, (double *)&rank->tally, sizeof(Tally) / sizeof(double));
    rank->progress.collectives++;
    if (!rank_advance(rank, error) || !rank_wait_for_peers(rank, error))
        return false;
    rank->stopping = rank->tally.stops > 0;
    *total = rank->tally.score;
    return true;
}

Moment rank_moment(const Rank *rank)
{
    Cursor cursor = rank->state.cursor;

    return (Moment){rank->state.step, rank->max_steps,
                    rank->sampler ? sampler_epochs(rank->sampler, cursor) : (double)cursor.epoch};
}
