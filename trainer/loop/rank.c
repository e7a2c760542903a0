#include "trainer/loop/rank.h"

#include "trainer/loop/label_scores.h"

#define POLL_US 1000
#define DISK_POLL_US 50000

static bool obey_orders(Trainer *rank, GError **error)
{
    report_progress(rank->setup, &rank->progress, false);
    return rank->setup->order() < ORDER_HALT || fail(error, SPIN_ERROR_UNREACHABLE, "the gang is broken");
}

bool rank_advance(Trainer *rank, GError **error)
{
    rank->progress.has_news = true;
    if (rank->save && save_is_finished(rank->save) && !save_end(g_steal_pointer(&rank->save), error))
        return false;
    return obey_orders(rank, error) && rank->collectives->wait(rank->collectives, 0, error) != COLLECTIVES_FAILED;
}

bool rank_wait_for_peers(Trainer *rank, GError **error)
{
    CollectivesState state;

    while ((state = rank->collectives->wait(rank->collectives, POLL_US, error)) == COLLECTIVES_BUSY)
        if (!obey_orders(rank, error))
            return false;
    return state == COLLECTIVES_DONE;
}

Save *rank_begin_save(Trainer *rank, SaveKind kind, GError **error)
{
    g_autoptr(json_t) evaluations = best_note_saved(&rank->best, rank->state.step);
    SaveContents contents = {&rank->state, rank->assets, evaluations, best_is_at(&rank->best, rank->state.step)};

    rank->may_be_saving = true;
    return save_begin(rank->setup, rank->parameters, contents, kind, error);
}

bool rank_wait_for_save(Trainer *rank, bool or_disk, GError **error)
{
    if (!rank->save)
        return true;
    for (; !save_is_finished(rank->save); g_usleep(POLL_US)) {
        if (or_disk && save_waits_for_disk(rank->save))
            return true;
        if (!obey_orders(rank, error))
            return false;
    }
    rank->progress.has_news = true;
    return save_end(g_steal_pointer(&rank->save), error);
}

static void note_disk_wait(Trainer *rank, bool waits)
{
    Progress *progress = &rank->progress;
    bool is_news = waits != progress->report.waits_for_disk;

    if (is_news && waits && rank->setup->rank == 0)
        say("step %" G_GINT64_FORMAT ": waiting for disk space, which earlier saves take up", rank->state.step);
    progress->report.waits_for_disk = waits;
    progress->has_news = true;
    report_progress(rank->setup, progress, is_news);
}

bool rank_wait_for_all_saves(Trainer *rank, GError **error)
{
    while (rank->may_be_saving) {
        if (!rank_wait_for_save(rank, true, error) || !rank_wait_for_peers(rank, error))
            return false;
        rank->waiting_ranks = rank->save != NULL;
        rank->collectives->all_reduce_on_host(rank->collectives, &rank->waiting_ranks, 1);
        rank->progress.report.collectives++;
        rank->progress.has_news = true;
        if (!rank_wait_for_peers(rank, error) || !obey_orders(rank, error))
            return false;
        rank->may_be_saving = rank->waiting_ranks > 0;
        note_disk_wait(rank, rank->may_be_saving);
        if (rank->may_be_saving)
            g_usleep(DISK_POLL_US);
    }
    return true;
}

static bool cross_boundary(void *context)
{
    Trainer *rank = context;

    if (zero_scheduler_must_wait(rank->zero) && !rank_wait_for_peers(rank, &rank->interruption))
        return false;
    rank->progress.report.collectives += zero_scheduler_cross_boundary(rank->zero);
    return rank_advance(rank, &rank->interruption);
}

/* Without a batch, the rank only serves its peers. */
static bool run_pass(Trainer *rank, HeadFunction head, Tape *tape, const Batch *batch, Pass pass, MicroStep micro_step,
                     GError **error)
{
    pass.score = rank->score;
    pass.hooks = (TapeHooks){cross_boundary, rank};
    zero_scheduler_begin(rank->zero, pass.training, micro_step);
    while (!rank->interruption && !zero_scheduler_has_started(rank->zero))
        cross_boundary(rank);
    if (!rank->interruption && batch)
        model_run(rank->model, head, tape, batch, pass);
    while (!rank->interruption && !zero_scheduler_has_ended(rank->zero))
        cross_boundary(rank);
    if (!rank->interruption)
        return true;
    g_propagate_error(error, g_steal_pointer(&rank->interruption));
    return false;
}

bool rank_run_inference(Trainer *rank, HeadFunction head, Tape *tape, const Batch *batch, Pass pass, GError **error)
{
    return run_pass(rank, head, tape, batch, pass, (MicroStep){true, true}, error);
}

bool rank_run_rows(Trainer *rank, const RowFile *file, Selection rows, int64_t max_rows, Pass pass, GError **error)
{
    int world_size = rank->setup->world_size;
    Selection share = selection_share(rows, rank->setup->rank, world_size);
    int64_t passes = 0;
    Matrix logits;

    pass.class_logits = rank->label_scores && !pass.training ? &logits : NULL;
    pass.preference = pass.preference ?: &rank->preference;
    for (int peer = 0; peer < world_size; peer++) {
        int64_t needed = batcher_count(rank->batcher, file, selection_share(rows, peer, world_size), max_rows);

        passes = MAX(passes, needed);
    }
    for (int64_t i = 0; i < passes; i++) {
        int64_t first = share.first;
        const Batch *batch = share.count > 0 ? batcher_take(rank->batcher, file, &share, max_rows, rows.first) : NULL;

        if (!run_pass(rank, rank->objective->loss, rank->tape, batch, pass, (MicroStep){i == 0, i == passes - 1},
                      error))
            return false;
        if (batch && pass.class_logits)
            label_scores_add(rank->label_scores, rank->device, file,
                             (Selection){share.order, first, share.first - first}, logits);
    }
    return true;
}

bool rank_all_reduce(Trainer *rank, double *values, int count, GError **error)
{
    for (int first = 0; first < count; first += MAX_HOST_VALUES) {
        rank->collectives->all_reduce_on_host(rank->collectives, values + first, MIN(MAX_HOST_VALUES, count - first));
        rank->progress.report.collectives++;
        if (!rank_advance(rank, error) || !rank_wait_for_peers(rank, error))
            return false;
    }
    return true;
}

bool rank_reduce_stats(Trainer *rank, double gradient_squares, StepStats *total, GError **error)
{
    Device *device = rank->device;
    size_t bytes = rank->reference ? sizeof(StepStats) : offsetof(StepStats, preference);

    device->download(device, &rank->stats.score, rank->score, sizeof(Score));
    device->zero(device, rank->score, sizeof(Score));
    if (rank->reference) {
        device->download(device, &rank->stats.preference, rank->preference.score, sizeof(PreferenceScore));
        device->zero(device, rank->preference.score, sizeof(PreferenceScore));
    }
    if (!device->check(device, error))
        return false;

    rank->stats.gradient_squares = gradient_squares;
    rank->stats.stops = rank->setup->order() == ORDER_STOP;
    if (!rank_all_reduce(rank, (double *)&rank->stats, (int)(bytes / sizeof(double)), error))
        return false;
    rank->stopping = rank->stats.stops > 0;
    *total = rank->stats;
    return true;
}

TrainPosition rank_position(const Trainer *rank)
{
    Cursor cursor = rank->state.cursor;

    return (TrainPosition){rank->state.step, rank->max_steps,
                           rank->sampler ? sampler_epochs(rank->sampler, cursor) : (double)cursor.epoch};
}
