/* Stands in for the agent around the real gang: it passes messages on, and recovers gangs from their journals. */
#include "tests/simulation/world.h"

/* A tick of the world is longer than this, so a gang can act on what was due in a moment. */
enum {
    MOMENT_MS = 50
};

NodeGang *agent_find_gang(const Machine *machine, const Run *run)
{
    FOR_EACH (NodeGang, gang, machine->gangs)
        if (gang->run == run)
            return gang;
    return NULL;
}

static NodeGang *find_by_numbers(const Machine *machine, int64_t job, int64_t attempt)
{
    FOR_EACH (NodeGang, gang, machine->gangs)
        if (gang->run->job == job && gang->run->attempt == attempt)
            return gang;
    return NULL;
}

bool node_gang_has_living_ranks(const NodeGang *gang)
{
    for (int rank = 0; rank < gang->run->world_size; rank++)
        if (gang->run->machine_of[rank] == gang->machine->index && gang->run->ranks[rank].alive)
            return true;
    return false;
}

void node_gang_free(void *pointer)
{
    g_autofree NodeGang *gang = pointer;

    g_clear_pointer(&gang->gang, gang_free);
    node_disk_drop_tasks(gang);
    json_decref(gang->files);
    json_decref(gang->journal);
    json_decref(gang->at_home);
    json_decref(gang->delta);
}

static void send_report(World *world, NodeGang *gang, const GangReport *report)
{
    require(report->state < GANG_ENDED || !node_gang_has_living_ranks(gang), "a gang ends while its ranks live");
    require(json_get_int(report->files, JOURNAL_FILE) <= (int64_t)json_array_size(gang->journal),
            "a gang reports what its journal does not have");
    if (gang->machine->greeted)
        network_tell_controller(world, gang->machine, &(ToController){TO_CONTROLLER_GANG, .gang = *report});
}

static void handle(World *world, NodeGang *gang, const GangEvent *event, int64_t now_ms)
{
    g_autoptr(GArray) commands = gang_commands_new();

    gang->tick_at_ms = gang_handle(gang->gang, event, now_ms, commands);
    for (guint i = 0; i < commands->len; i++) {
        const GangCommand *command = &g_array_index(commands, GangCommand, i);

        if (command->type == GANG_DO_REPORT)
            send_report(world, gang, command->report);
        else if (command->type == GANG_DO_ORDER)
            gang->run->ranks[command->rank].order = command->order;
        else if (command->type == GANG_DO_CONFIRM_SAVE)
            gang->run->ranks[command->rank].is_saving = false;
        else
            node_disk_take_command(gang, command);
    }
}

void agent_give_event(World *world, NodeGang *gang, GangEvent event)
{
    handle(world, gang, &event, world->now_ms);
}

static void make_real_gang(NodeGang *gang)
{
    const Run *run = gang->run;
    g_autoptr(Launch) launch = codec_new(&launch_codec);

    launch->job = run->job;
    launch->attempt = run->attempt;
    launch->restore = !run->engine && run->machines != 1 ? json_object() : NULL;
    for (int rank = 0; rank < run->world_size; rank++)
        if (run->machine_of[rank] == gang->machine->index)
            g_ptr_array_add(launch->ranks, g_memdup2(&(RankBooking){rank}, sizeof(RankBooking)));
    launch->spec = run->spec;
    gang->gang = gang_new(launch, run->engine);
    launch->spec = NULL;
    gang->is_connected = true;
    json_object_clear(gang->at_home);
}

static void recover(World *world, NodeGang *gang)
{
    int64_t length = (int64_t)json_array_size(gang->journal);

    make_real_gang(gang);
    for (int rank = 0; rank < gang->run->world_size; rank++)
        if (gang->run->machine_of[rank] == gang->machine->index)
            agent_give_event(world, gang,
                             (GangEvent){GANG_RANK_LOGGED, rank, .bytes = gang->run->ranks[rank].log_bytes});
    for (int64_t i = 0; i < length; i++) {
        g_auto(JournalEntry) entry = {0};

        require(journal_entry_decode(json_array_get(gang->journal, i), &entry, NULL), "a journal cannot be read");
        agent_give_event(world, gang, (GangEvent){GANG_JOURNALED, .entry = &entry, .bytes = i + 1});
    }
    agent_give_event(world, gang, (GangEvent){GANG_RECOVERED, .bytes = length});
}

static HeldGang *describe(const NodeGang *gang)
{
    const Run *run = gang->run;
    HeldGang *held = NEW(HeldGang, run->job, run->attempt, run->token, run->spec->name, run->spec->output_dir,
                         .state = MIN(gang_state(gang->gang), GANG_ENDED));

    for (int rank = 0; rank < run->world_size; rank++) {
        if (run->machine_of[rank] != gang->machine->index)
            continue;
        held->millicpus += run->ranks[rank].booked.millicpus;
        held->memory_bytes += run->ranks[rank].booked.memory_bytes;
        held->gpus |= run->ranks[rank].booked.gpus;
    }
    return held;
}

static void greet(World *world, Machine *machine)
{
    g_autoptr(GPtrArray) held = g_ptr_array_new_with_free_func(g_free);
    /* Every machine but the first has four GPUs, of which its Node names some. */
    AgentHello hello = {PROTOCOL_VERSION,
                        SPIN_VERSION,
                        machine->offered.millicpus,
                        machine->offered.memory_bytes,
                        machine->index ? 4 : __builtin_popcountll(machine->offered.gpus),
                        .gangs = held};

    FOR_EACH (NodeGang, gang, machine->gangs)
        g_ptr_array_add(held, describe(gang));
    machine->greeted = true;
    network_tell_controller(world, machine, &(ToController){TO_CONTROLLER_HELLO, .hello = hello});
}

static void check_orders(const NodeGang *gang, const Want *want)
{
    for (int rank = 0; rank < gang->run->world_size; rank++) {
        const Process *process = &gang->run->ranks[rank];

        if (gang->run->machine_of[rank] != gang->machine->index || !process->alive)
            continue;
        require(rank != want->hung || process->order == ORDER_KILL, "a hung rank is left alive");
        require(rank != want->rescuer || process->order != ORDER_LEAVE, "the rescuer is told to leave without saving");
    }
}

static void take_want(World *world, Machine *machine, const Want *want)
{
    Run *run = run_find(world, want->job, want->attempt);
    NodeGang *gang = find_by_numbers(machine, want->job, want->attempt);

    require(run, "a node was told of an attempt that was never saved");
    if (!gang && want->desired != DESIRED_PREPARE) {
        network_tell_controller(world, machine,
                                &(ToController){TO_CONTROLLER_GANG, .gang = {want->job, want->attempt, GANG_MISSING}});
        return;
    }
    if (!gang) {
        gang = g_new(NodeGang, 1);
        *gang = (NodeGang){machine, run, .files = json_object(), .journal = json_array(), .at_home = json_object()};
        g_ptr_array_add(machine->gangs, gang);
        make_real_gang(gang);
    }
    check_is_no_orphan(gang, want);
    gang->is_to_go |= want->desired == DESIRED_FORGET;
    agent_give_event(world, gang, (GangEvent){GANG_WANTED, .want = want});
    check_orders(gang, want);
}

static void take_message(World *world, Machine *machine, const ToAgent *message)
{
    if (message->type == TO_AGENT_HELLO) {
        greet(world, machine);
    } else if (message->type == TO_AGENT_WANT) {
        take_want(world, machine, &message->want);
    } else if (message->type == TO_AGENT_RELEASE) {
        NodeGang *gang = find_by_numbers(machine, message->release.job, message->release.attempt);

        if (gang)
            agent_give_event(world, gang, (GangEvent){GANG_RELEASED, .release = &message->release});
    }
}

static void gang_tick(World *world, NodeGang *gang)
{
    const Machine *machine = gang->machine;

    if (gang->is_connected != machine->greeted) {
        gang->is_connected = machine->greeted;
        agent_give_event(world, gang, (GangEvent){machine->greeted ? GANG_CONNECTED : GANG_DISCONNECTED});
    }
    for (int rank = 0; rank < gang->run->world_size; rank++)
        if (gang->run->machine_of[rank] == machine->index && gang->run->ranks[rank].alive)
            rank_tick(world, gang, rank);
    node_disk_tick(world, gang);
    if (gang->is_removed)
        g_ptr_array_remove(machine->gangs, gang);
    else if (gang->tick_at_ms <= world->now_ms + MOMENT_MS)
        handle(world, gang, &(GangEvent){GANG_TICK}, world->now_ms + MOMENT_MS);
}

void agent_tick(World *world, Machine *machine)
{
    if (world->now_ms < machine->down_until_ms)
        return;
    FOR_EACH (NodeGang, gang, machine->gangs)
        if (!gang->gang)
            recover(world, gang);
    for (Message *next; (next = network_receive(world, machine, &machine->to_agent)); message_free(next))
        take_message(world, machine, &next->to_agent);
    for (guint i = machine->gangs->len; i-- > 0;)
        gang_tick(world, machine->gangs->pdata[i]);
    if (machine->greeted && world->now_ms - machine->beat_at_ms >= machine->timeout_ms / 8) {
        machine->beat_at_ms = world->now_ms;
        network_tell_controller(world, machine, &(ToController){TO_CONTROLLER_BEAT});
    }
}

void agent_kill(Machine *machine)
{
    for (guint i = machine->gangs->len; i-- > 0;) {
        NodeGang *gang = machine->gangs->pdata[i];

        for (int rank = 0; rank < gang->run->world_size; rank++)
            gang->run->ranks[rank].alive &= gang->run->machine_of[rank] != machine->index;
        g_clear_pointer(&gang->gang, gang_free);
        node_disk_drop_tasks(gang);
        if (!gang->has_folder)
            g_ptr_array_remove_index(machine->gangs, i);
    }
}
