/* A model of scheduler/sync/attempt_sync.c and of output folders: one slow chore at a time, whose result a crash may
 * not undo. */
#include "tests/simulation/world.h"

Courier *courier_of(World *world, const Job *job)
{
    Courier *courier = &slot_of(world, job)->courier;

    if (courier->job != job->id || courier->attempt != job->attempt) {
        require(courier->chore == CHORE_NONE, "an attempt of %s begins while the last one uses its folder", job->name);
        *courier = (Courier){job->id, job->attempt, .opened = job->stage != STAGE_OPENING};
    }
    return courier;
}

void courier_open(Courier *courier, const Job *job)
{
    if (courier->opened)
        return;
    courier->opened = true;
    courier->fresh = job->now.plan->fresh;
    courier->chore = CHORE_OPEN;
}

void courier_take_status(World *world, const Machine *machine, const Message *status)
{
    const Job *job =
        cluster_live_job(world->cluster, json_get_int(status->json, "job"), json_get_int(status->json, "attempt"));
    const Member *member = job ? job_member(job, machine->name) : NULL;

    if (!member || member->state == GANG_MISSING)
        return;

    Courier *courier = courier_of(world, job);
    for (int step = 0; step <= LAST_STEP; step++)
        courier->saves.parts[step] |= status->saves.parts[step];
    if (json_get_enum(status->json, "state", gang_state_names) == GANG_ENDED)
        courier->ended_machines |= 1U << machine->index;
}

static void open_folder(World *world, Slot *slot, Job *job, Run *run)
{
    if (!world->calm && chance(world, 0.02)) {
        g_autoptr(GError) error = NULL;

        fail(&error, chance(world, 0.5) ? SPIN_ERROR_INPUT : SPIN_ERROR_SYSTEM, "cannot open its folder");
        run->sabotaged = true;
        core_attempt_failed(world->cluster, job, error);
        return;
    }
    if (slot->courier.fresh || !run->engine)
        slot->latest_step = UNSET;
    slot->opened_by = run;
    core_attempt_opened(world->cluster, job,
                        &(Opening){slot->latest_step == UNSET ? NULL : "a checkpoint", slot->latest_step,
                                   slot->latest_step, between(world, 0, 1000)});
    for (int rank = 0; rank < run->world_size; rank++)
        run->ranks[rank].step = MAX(job->resumed_from_step, 0);
}

static void commit_checkpoint(World *world, Slot *slot, Job *job, const Run *run)
{
    require(slot->opened_by == run, "an attempt of %s commits to a folder that another has opened", job->name);
    slot->latest_step = MAX(slot->latest_step, slot->courier.chore_step);
    core_checkpoint_committed(world->cluster, job, slot->courier.chore_step);
}

static void finish(World *world, Slot *slot, Job *job, const Run *run)
{
    g_autoptr(GError) error = NULL;
    bool all_home = run->engine ? slot->latest_step >= run->last_step : slot->courier.ended_machines == run->machines;

    if (job_all_ranks_finished(job) && !all_home)
        fail(&error, SPIN_ERROR_SYSTEM, "its results did not come home");
    slot->courier.closed = true;
    core_attempt_closed(world->cluster, job, error);
}

static bool heard_the_last(World *world, const Courier *courier, const Job *job)
{
    FOR_EACH (Member, member, job->members)
        if (member->state != GANG_MISSING &&
            !(courier->ended_machines >> machine_named(world, member->node)->index & 1))
            return false;
    return true;
}

static Chore next_chore(World *world, Courier *courier, const Job *job)
{
    for (int64_t step = job->checkpoint_step + 1; step <= LAST_STEP; step++) {
        if (courier->saves.parts[step] == (1U << job->ranks->len) - 1) {
            courier->chore_step = step;
            return CHORE_COMMIT;
        }
    }
    return courier->closing && heard_the_last(world, courier, job) ? CHORE_FINISH : CHORE_NONE;
}

bool courier_tick(World *world, Slot *slot)
{
    Courier *courier = &slot->courier;
    Job *job = cluster_live_job(world->cluster, courier->job, courier->attempt);

    if (!job || courier->closed)
        return false;
    courier->chore = courier->chore ?: next_chore(world, courier, job);
    if (courier->chore == CHORE_NONE || chance(world, 0.3))
        return false;

    Run *run = run_find(world, job->id, job->attempt);
    Chore chore = courier->chore;
    courier->chore = CHORE_NONE;
    if (chore == CHORE_OPEN)
        open_folder(world, slot, job, run);
    else if (chore == CHORE_COMMIT)
        commit_checkpoint(world, slot, job, run);
    else
        finish(world, slot, job, run);
    return true;
}
