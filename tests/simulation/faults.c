/* What goes wrong. Faults of nodes, links and the controller leave a run unsabotaged: they must cost no restart. */
#include <signal.h>

#include "tests/simulation/world.h"

static void drop_connection(World *world, Machine *machine)
{
    shell_hang_up(world, machine);
}

static void cut_link(World *world, Machine *machine)
{
    machine->cut_until_ms = world->now_ms + between(world, 0, 20000);
}

static void kill_and_check(World *world, Machine *machine)
{
    agent_kill(machine);
    FOR_EACH (Run, run, world->runs)
        check_no_last_copy_is_gone(world, run);
}

static void kill_agent(World *world, Machine *machine)
{
    kill_and_check(world, machine);
    shell_hang_up(world, machine);
}

/* Nothing tells the controller: its connection only falls silent. */
static void reboot(World *world, Machine *machine)
{
    kill_and_check(world, machine);
    machine->down_until_ms = world->now_ms + between(world, 0, 20000);
    machine->severed = machine->dialled;
}

static void wipe(World *world, Machine *machine)
{
    reboot(world, machine);
    /* The restored controller may not know yet that this run has started, and its model can start only once. */
    FOR_EACH (NodeGang, gang, machine->gangs)
        if (world->was_restored && gang->run->stage_in_backup == STAGE_PREPARING)
            return;
    FOR_EACH (NodeGang, gang, machine->gangs)
        gang->run->is_beyond_saving = true;
    g_ptr_array_set_size(machine->gangs, 0);
}

static void crash_controller(World *world, Machine *machine)
{
    shell_crash(world);
}

static void put_controller_to_sleep(World *world, Machine *machine)
{
    world->away_until_ms = world->now_ms + between(world, 0, 30000);
}

/* A laptop wakes, and its network only later. The links to its nodes do not all come back at once. */
static void return_before_the_network(World *world, Machine *unused)
{
    if (chance(world, 0.5))
        shell_crash(world);
    put_controller_to_sleep(world, NULL);

    int64_t network_ms = world->away_until_ms + between(world, 0, 25000);
    FOR_MACHINES (machine, world)
        if (machine->index)
            machine->cut_until_ms = network_ms + between(world, 0, 3000);
}

static void back_up_or_restore(World *world, Machine *machine)
{
    if (world->backup.store)
        backup_restore(world);
    else if (!world->was_restored)
        backup_take(world);
}

static void freeze_work_dir(World *world, Machine *machine)
{
    machine->disk_frozen_until_ms = world->now_ms + between(world, 0, 20000);
}

static void freeze_output_dir(World *world, Machine *machine)
{
    world->slots[between(world, 0, MOST_JOBS - 1)].frozen_until_ms = world->now_ms + between(world, 0, 30000);
}

static void harm(World *world, NodeGang *gang, int rank)
{
    static const int codes[] = {RANK_EXIT_FAILED, RANK_EXIT_FAILED, RANK_EXIT_NOT_RETRYABLE, 128 + SIGKILL,
                                128 + SIGSEGV};
    Run *run = gang->run;
    Process *process = &run->ranks[rank];

    if (run->engine && run->stop_at == UNSET && chance(world, 0.1)) {
        trace(world, "rank %d of job %" G_GINT64_FORMAT " gets SIGTERM", rank, run->job);
        run->stop_at = process->step + 1;
        return;
    }
    run->sabotaged = true;
    if (run->has_hang_timeout && chance(world, 0.4)) {
        trace(world, "rank %d of job %" G_GINT64_FORMAT " hangs", rank, run->job);
        *(chance(world, 0.5) ? &process->stuck : &process->frozen) = true;
        if (process->frozen)
            agent_give_event(world, gang, (GangEvent){GANG_RANK_FROZE, rank});
    } else {
        trace(world, "rank %d of job %" G_GINT64_FORMAT " dies", rank, run->job);
        rank_exit(world, gang, rank, codes[between(world, 0, G_N_ELEMENTS(codes) - 1)]);
    }
}

static void harm_ranks(World *world, Machine *machine)
{
    FOR_EACH (NodeGang, gang, machine->gangs)
        for (int rank = 0; rank < gang->run->world_size; rank++)
            if (gang->run->machine_of[rank] == machine->index && gang->run->ranks[rank].alive && chance(world, 0.5))
                harm(world, gang, rank);
}

void inject_fault(World *world)
{
    static const struct {
        const char *name;
        void (*inject)(World *world, Machine *machine);
    } faults[] = {
        {"a dropped connection", drop_connection},
        {"a cut link", cut_link},
        {"a killed agent", kill_agent},
        {"a reboot", reboot},
        {"a wipe", wipe},
        {"a frozen work_dir", freeze_work_dir},
        {"a frozen output_dir", freeze_output_dir},
        {"a crash of the controller", crash_controller},
        {"the controller's sleep", put_controller_to_sleep},
        {"a controller that returns before its network", return_before_the_network},
        {"a backup, or its restoring", back_up_or_restore},
        {"a backup, or its restoring", back_up_or_restore},
    };
    Machine *machine = &world->machines[between(world, 0, world->n_machines - 1)];
    int fault = between(world, 0, G_N_ELEMENTS(faults) - 1);

    if (chance(world, 0.45)) {
        harm_ranks(world, machine);
        return;
    }
    trace(world, "fault (%s): %s", machine->name, faults[fault].name);
    faults[fault].inject(world, machine);
}
