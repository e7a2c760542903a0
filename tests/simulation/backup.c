/* A user copies the controller's home, and later puts the copy back while nodes and output folders have moved on. */
#include "tests/simulation/world.h"

/* A copy through store_save would hand out the last id again if its job is gone. */
static bool is_good_moment(const Cluster *cluster)
{
    return cluster_job_by_id(cluster, cluster->last_job_id) && cluster->nodes->len;
}

void backup_take(World *world)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Cluster) stored = store_load(world->store, &error);
    Changes *all = stored->changes;

    if (!is_good_moment(stored))
        return;
    trace(world, "a backup is taken");
    world->backup = (Backup){store_open(":memory:", &error), world->runs->len};
    FOR_EACH (Job, job, stored->live)
        run_of(world, job)->stage_in_backup = job->stage;
    for (int i = 0; i < MOST_JOBS; i++) {
        Job *job = cluster_job(stored, (char[]){(char)('a' + i), '\0'});

        world->backup.wishes[i] = world->slots[i].wish;
        if (job) {
            job->redefined = true;
            g_ptr_array_add(all->jobs, job);
        }
    }
    g_ptr_array_extend(all->nodes, stored->nodes, NULL, NULL);
    g_ptr_array_extend(all->leftovers, stored->leftovers, NULL, NULL);
    require(store_save(world->backup.store, all, OUTLASTS_POWER_CUT, &error), "%s", error->message);
}

/* The restored controller would open or start such a run again, and its model can do each only once. */
static bool would_start_twice(World *world, const Run *run)
{
    for (int rank = 0; rank < run->world_size; rank++) {
        const NodeGang *gang = agent_find_gang(&world->machines[run->machine_of[rank]], run);

        if (run->stage_in_backup == STAGE_OPENING && (run->has_staging || run->ready_machines || gang))
            return true;
        if (run->stage_in_backup == STAGE_PREPARING && run->ranks[rank].started && (!gang || gang->is_to_go))
            return true;
    }
    return false;
}

void backup_restore(World *world)
{
    FOR_EACH (Run, run, world->runs)
        if (would_start_twice(world, run))
            return;
    trace(world, "the backup is restored");
    shell_crash(world);
    store_close(world->store);
    world->store = g_steal_pointer(&world->backup.store);
    world->was_restored = true;
    for (guint i = 0; i < world->runs->len; i++) {
        Run *run = world->runs->pdata[i];

        run->is_orphan = i >= world->backup.n_runs;
        /* Its output_dir may have moved on, which it is told like a failure. */
        run->sabotaged = run->met_bad_disk = true;
    }
    for (int i = 0; i < MOST_JOBS; i++)
        world->slots[i].wish = world->backup.wishes[i];

    g_autoptr(Cluster) restored = store_load(world->store, NULL);
    check_from_here(world, restored);
}
