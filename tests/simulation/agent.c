/* A model of agent/agent.c and agent/gang/gang.c. */
#include "tests/simulation/world.h"

enum {
    REPORT_MS = 1000,
    MASTER_PORT = 20000,
};

static void send_home(World *world, Machine *machine, json_t *message, const Saves *saves)
{
    network_send(world, machine, &machine->to_controller, message, saves);
}

static json_t *gang_message(const Run *run, GangState state)
{
    return json_pack("{s:s, s:I, s:I, s:s}", "type", "gang", "job", (json_int_t)run->job, "attempt",
                     (json_int_t)run->attempt, "state", gang_state_names[state]);
}

static json_t *rank_report(const Process *process, int rank)
{
    json_t *report =
        json_pack("{s:i, s:i, s:I, s:I, s:I}", "rank", rank, "pid", 100 + rank, "beats", (json_int_t)process->beats,
                  "step", (json_int_t)process->step, "collectives", (json_int_t)process->step * 2 + !process->stuck);

    if (process->frozen)
        json_object_set_new(report, "frozen", json_true());
    if (process->halted)
        json_object_set_new(report, "halted", json_integer(process->step));
    if (!process->alive)
        json_object_update_new(report, json_pack("{s:i, s:i, s:b}", "exit_code", process->exit_code, "signal",
                                                 MAX(process->exit_code - 128, 0), "ordered", process->ordered));
    return report;
}

static void report(World *world, Machine *machine, Gang *gang)
{
    const Run *run = gang->run;
    json_t *status = gang_message(run, gang->state), *ranks = json_array();

    for (int rank = 0; rank < run->world_size; rank++) {
        const Process *process = &run->ranks[rank];

        /* A new agent knows only the exits in the journal. */
        if (run->machine_of[rank] == machine->index && process->started && process->exit_code != UNSET)
            json_array_append_new(ranks, rank_report(process, rank));
    }
    json_object_set_new(status, "ranks", ranks);
    if (gang->interrupted)
        json_object_set_new(status, "interrupted", json_true());
    else if (run->machine_of[0] == machine->index)
        json_object_set_new(status, "port", json_integer(MASTER_PORT));
    if (gang->failed)
        json_object_set_new(status, "error", json_string("the disk is full"));
    send_home(world, machine, status, &gang->saves);
    gang->has_news = false;
    gang->reported_at_ms = world->now_ms;
}

static void greet(World *world, Machine *machine)
{
    json_t *held = json_array();

    FOR_EACH (Gang, gang, machine->gangs)
        json_array_append_new(held, gang_message(gang->run, gang->state));
    /* Every machine but the first has four GPUs, of which its Node names some. */
    send_home(world, machine,
              json_pack("{s:s, s:i, s:s, s:I, s:I, s:i, s:s, s:o}", "type", "hello", "protocol", 1, "release",
                        SPIN_VERSION, "millicpus", (json_int_t)machine->offered.millicpus, "memory_bytes",
                        (json_int_t)machine->offered.memory_bytes, "gpus",
                        machine->index ? 4 : __builtin_popcountll(machine->offered.gpus), "address", machine->name,
                        "gangs", held),
              NULL);
}

static void take_order(World *world, Machine *machine, const json_t *message)
{
    Run *run = run_find(world, json_get_int(message, "job"), json_get_int(message, "attempt"));
    DesiredState desired = json_get_enum(message, "want", desired_state_names);
    Gang *gang = NULL;

    require(run, "a node was told of an attempt that was never saved");
    FOR_EACH (Gang, held, machine->gangs)
        gang = held->run == run ? held : gang;
    if (!gang && desired != DESIRED_PREPARE) {
        send_home(world, machine, gang_message(run, GANG_MISSING), NULL);
        return;
    }
    if (!gang) {
        gang = g_new(Gang, 1);
        *gang = (Gang){run, .rescuer = UNSET, .hung = UNSET};
        g_ptr_array_add(machine->gangs, gang);
    }
    if (desired >= gang->desired && desired < DESIRED_FORGET) {
        gang->rescuer = json_get_int(message, "rescuer");
        gang->hung = json_get_int(message, "hung");
    }
    require(desired != DESIRED_RUN || json_get_int(message, "master_port") == MASTER_PORT,
            "ranks got no port to meet at");
    gang->desired = MAX(gang->desired, desired);
    gang->has_news = true;
}

static void start(World *world, Machine *machine, Gang *gang)
{
    Run *run = gang->run;

    require(run->ready_machines == run->machines, "ranks start on %s before every node was ready", machine->name);
    for (int rank = 0; rank < run->world_size; rank++) {
        Process *process = &run->ranks[rank];

        if (run->machine_of[rank] != machine->index)
            continue;
        require(!process->started, "rank %d starts twice in one attempt", rank);
        process->started = process->alive = true;
        process->ignores_sigterm = chance(world, 0.1);
        process->slow_to_die = chance(world, 0.2);
    }
    gang->state = GANG_RUNNING;
    check_machines(world);
}

static void prepare(World *world, const Machine *machine, Gang *gang)
{
    if (!world->calm && chance(world, 0.01)) {
        gang->failed = gang->run->sabotaged = true;
        gang->state = GANG_ENDED;
    } else if (chance(world, 0.6)) {
        gang->state = GANG_READY;
        gang->run->ready_machines |= 1U << machine->index;
    }
}

/* Returns whether any rank is still running. */
static bool run_ranks(World *world, const Machine *machine, Gang *gang)
{
    bool any = false;

    for (int rank = 0; rank < gang->run->world_size; rank++) {
        if (gang->run->machine_of[rank] != machine->index || !gang->run->ranks[rank].alive)
            continue;
        rank_tick(world, gang, rank);
        any |= gang->run->ranks[rank].alive;
    }
    return any;
}

static void advance(World *world, Machine *machine, Gang *gang)
{
    GangState before = gang->state;

    if (gang->state == GANG_RUNNING ? !run_ranks(world, machine, gang) : gang->desired > DESIRED_RUN)
        gang->state = GANG_ENDED;
    else if (gang->state == GANG_READY && gang->desired == DESIRED_RUN)
        start(world, machine, gang);
    else if (gang->state == GANG_PREPARING)
        prepare(world, machine, gang);

    if (gang->state == GANG_ENDED && gang->desired == DESIRED_FORGET) {
        send_home(world, machine, gang_message(gang->run, GANG_MISSING), NULL);
        g_ptr_array_remove(machine->gangs, gang);
    } else if (machine->greeted &&
               (gang->has_news || gang->state != before ||
                (gang->state == GANG_RUNNING && world->now_ms - gang->reported_at_ms >= REPORT_MS))) {
        report(world, machine, gang);
    }
}

void agent_tick(World *world, Machine *machine)
{
    if (world->now_ms < machine->down_until_ms)
        return;
    for (Message *next; (next = network_receive(world, machine, &machine->to_agent)); message_free(next)) {
        if (g_str_equal(json_get_string(next->json, "type"), "hello")) {
            machine->greeted = true;
            greet(world, machine);
        } else {
            take_order(world, machine, next->json);
        }
    }
    for (guint i = machine->gangs->len; i-- > 0;)
        advance(world, machine, machine->gangs->pdata[i]);
    if (machine->greeted && world->now_ms - machine->beat_at_ms >= machine->timeout_ms / 8) {
        machine->beat_at_ms = world->now_ms;
        send_home(world, machine, json_pack("{s:s}", "type", "beat"), NULL);
    }
}

void agent_kill(Machine *machine)
{
    FOR_EACH (Gang, gang, machine->gangs) {
        for (int rank = 0; rank < gang->run->world_size; rank++) {
            Process *process = &gang->run->ranks[rank];

            if (gang->run->machine_of[rank] == machine->index && process->alive) {
                process->alive = false;
                process->exit_code = UNSET;
            }
        }
        gang->interrupted |= gang->state != GANG_ENDED;
        gang->state = GANG_ENDED;
        gang->desired = DESIRED_PREPARE;
    }
}
