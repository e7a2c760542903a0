/* A model of a rank. The engine's ranks step together, at most one step apart; a command's go their own ways. */
#include <signal.h>

#include "tests/simulation/world.h"

void rank_exit(Gang *gang, int rank, int code)
{
    Process *process = &gang->run->ranks[rank];
    bool obeyed = !gang->run->engine || gang->desired >= DESIRED_KILL || code == RANK_EXIT_STOPPED ||
                  code == RANK_EXIT_HALTED || rank == gang->hung || process->frozen;

    process->alive = false;
    process->exit_code = code;
    process->ordered = gang->desired > DESIRED_RUN && obeyed;
    gang->has_news = true;
}

static void finish(Gang *gang, int rank)
{
    gang->run->ranks[rank].did_its_work = true;
    rank_exit(gang, rank, 0);
}

static void command_tick(World *world, Gang *gang, int rank)
{
    Process *process = &gang->run->ranks[rank];

    /* Some programs catch SIGTERM and exit with 0, their work undone. */
    if (gang->desired > DESIRED_RUN && !process->ignores_sigterm)
        rank_exit(gang, rank, chance(world, 0.5) ? 0 : 128 + SIGTERM);
    else if (process->step == gang->run->last_step)
        finish(gang, rank);
    else if (chance(world, 0.9))
        process->beats = ++process->step;
}

static bool lost_a_peer(const Run *run, const Process *process)
{
    for (const Process *peer = run->ranks; peer < run->ranks + run->world_size; peer++)
        if (peer->started && !peer->alive && peer->step <= process->step)
            return true;
    return false;
}

static bool peers_keep_up(const Run *run, const Process *process)
{
    for (const Process *peer = run->ranks; peer < run->ranks + run->world_size; peer++)
        if (!peer->started || peer->step < process->step ||
            (peer->step == process->step && (peer->stuck || peer->frozen || peer->halted)))
            return false;
    return true;
}

static void train(World *world, Gang *gang, int rank)
{
    Run *run = gang->run;
    Process *process = &run->ranks[rank];

    if (gang->desired == DESIRED_STOP && run->stop_at == UNSET)
        run->stop_at = process->step + 1;
    if (process->step >= run->last_step || process->step == run->stop_at) {
        gang->saves.parts[process->step] |= 1U << rank;
        if (process->step >= run->last_step)
            finish(gang, rank);
        else
            rank_exit(gang, rank, RANK_EXIT_STOPPED);
    } else if (lost_a_peer(run, process)) {
        process->halted = chance(world, 0.5);
        gang->has_news |= process->halted;
    } else if (peers_keep_up(run, process)) {
        process->beats++;
        if (++process->step % SAVE_STEPS == 0)
            gang->saves.parts[process->step] |= 1U << rank;
    }
}

static void engine_tick(World *world, Gang *gang, int rank)
{
    Process *process = &gang->run->ranks[rank];

    if (gang->desired == DESIRED_LEAVE) {
        if (rank == gang->rescuer) {
            require(process->halted, "the rescuer has not halted");
            gang->saves.parts[process->step] = (1U << gang->run->world_size) - 1;
        }
        rank_exit(gang, rank, RANK_EXIT_HALTED);
    } else if (gang->desired == DESIRED_HALT && !process->halted) {
        process->halted = gang->has_news = true;
    } else if (!process->halted) {
        train(world, gang, rank);
    }
}

void rank_tick(World *world, Gang *gang, int rank)
{
    const Process *process = &gang->run->ranks[rank];

    if (gang->desired >= DESIRED_KILL || rank == gang->hung || (process->frozen && gang->desired > DESIRED_STOP)) {
        if (chance(world, process->slow_to_die ? 0.05 : 0.5))
            rank_exit(gang, rank, 128 + SIGKILL);
    } else if (!process->stuck && !process->frozen) {
        (gang->run->engine ? engine_tick : command_tick)(world, gang, rank);
    }
}
