/* No work is lost: Spin never removes the only copy of a whole save, of a command's output, or of a log. */
#include "syncset/base/file_set.h"
#include "tests/simulation/world.h"

static int count_later(guint64 steps, int step)
{
    return __builtin_popcountll(steps >> (step + 1));
}

/* A node drops a save only once enough later ones are whole, and keeps two more than the limit. */
static bool limit_drops(const Run *run, int step)
{
    int64_t limit = run->spec->train->args.save_total_limit;

    return count_later(run->committed, step) >= limit ||
           (count_later(run->whole | run->rescued, step) >= limit &&
            count_later(run->begun, step) + count_later(run->rescued, step) >= limit + 2);
}

bool save_must_come_home(const Run *run, int step)
{
    return (run->whole | run->rescued) >> step & 1 && !(run->committed >> step & 1) && step > run->first_step &&
           !limit_drops(run, step);
}

static bool has_part(World *world, const Run *run, const char *kind, int step, int part)
{
    char path[48];

    g_snprintf(path, sizeof path, "spool/%s-%d/part-%d", kind, step, part);
    FOR_MACHINES (machine, world) {
        const NodeGang *gang = agent_find_gang(machine, run);

        if (gang && !gang->is_removed && json_object_get(gang->files, path))
            return true;
    }
    return json_object_get(run->staging, path + strlen("spool/"));
}

static void check_saves(World *world, const Run *run)
{
    for (guint64 away = (run->whole | run->rescued) & ~run->committed; away; away &= away - 1) {
        int step = __builtin_ctzll(away);

        if (!save_must_come_home(run, step) || (run->rescued >> step & 1 && has_part(world, run, "rescue", step, 0)))
            continue;
        for (int part = 0; part < run->world_size; part++)
            require(run->whole >> step & 1 && has_part(world, run, "save", step, part),
                    "the only copy of step %d of %s is gone", step, run->token);
    }
}

static void check_outputs(World *world, const Run *run)
{
    FOR_FILES (file, run->written) {
        if (file_set_get(run->output, file.name).bytes == file.bytes ||
            file_set_get(run->aside, file.name).bytes == file.bytes)
            continue;

        /* A file's name ends with its rank. */
        const NodeGang *gang =
            agent_find_gang(&world->machines[run->machine_of[strrchr(file.name, '-')[1] - '0']], run);
        require(gang && !gang->is_removed, "the only copy of %s of %s is gone", file.name, run->token);
    }
}

void check_no_last_copy_is_gone(World *world, const Run *run)
{
    if (run->is_beyond_saving)
        return;
    (run->engine ? check_saves : check_outputs)(world, run);
    for (int rank = 0; rank < run->world_size; rank++) {
        const NodeGang *gang = agent_find_gang(&world->machines[run->machine_of[rank]], run);

        require((gang && !gang->is_removed) || run->ranks[rank].log_bytes_home == run->ranks[rank].log_bytes,
                "the only copy of the log of rank %d of %s is gone", rank, run->token);
    }
}

void check_all_saves_are_home(const Run *run)
{
    for (int step = 0; step <= LAST_STEP && !run->is_beyond_saving; step++)
        require(!save_must_come_home(run, step), "%s succeeds without its save of step %d", run->token, step);
}

void check_is_no_orphan(const NodeGang *gang, const Want *want)
{
    bool has_started = false;

    for (int rank = 0; rank < gang->run->world_size; rank++)
        has_started |= gang->run->machine_of[rank] == gang->machine->index && gang->run->ranks[rank].started;
    require(!gang->run->is_orphan || (!has_started && want->desired == DESIRED_FORGET),
            "%s, which the controller has no record of, is told to %s", gang->run->token,
            desired_state_names[want->desired]);
}
