/* A model of scheduler/controller.c and scheduler/nodes/link.c, which may crash on either side of a commit. */
#include "tests/simulation/world.h"

enum {
    LONGEST_GAP_MS = 700
};

bool shell_is_awake(const World *world)
{
    return world->cluster && world->now_ms >= world->away_until_ms && world->cluster->now_ms == world->now_ms;
}

void shell_crash(World *world)
{
    trace(world, "the controller dies");
    g_clear_pointer(&world->cluster, cluster_free);
    FOR_MACHINES (machine, world)
        network_hang_up(machine);
    for (int i = 0; i < MOST_JOBS; i++)
        world->slots[i].courier = (Courier){0};
    world->away_until_ms = world->now_ms + (chance(world, 0.8) ? 0 : between(world, 0, 15000));
}

void shell_hang_up(World *world, Machine *machine)
{
    Node *node = world->cluster ? cluster_node(world->cluster, machine->name) : NULL;

    network_hang_up(machine);
    if (node)
        core_node_disconnected(world->cluster, node, "the connection was closed");
}

static void record_run(World *world, const Job *job)
{
    const SyncSet *spec = job->now.spec;
    Run *run = g_new(Run, 1);

    *run = (Run){job->id,
                 job->attempt,
                 spec->train,
                 spec->restart.hang_timeout_ms != UNSET,
                 (int)job->ranks->len,
                 g_ascii_strtoll(json_get_string(spec->env, "STEPS"), NULL, 10),
                 UNSET};
    require(run->world_size <= MOST_RANKS, "%s has more ranks than any job asks for", job->name);
    for (int i = 0; i < run->world_size; i++) {
        const Rank *rank = job->ranks->pdata[i];

        run->machine_of[i] = machine_named(world, rank->member->node)->index;
        run->machines |= 1U << run->machine_of[i];
        run->ranks[i].booked = rank->booked;
    }
    g_ptr_array_add(world->runs, run);
}

static void record_changes(World *world, const Changes *changes)
{
    FOR_EACH (Job, job, changes->jobs)
        if (job->stage != STAGE_NONE && !run_find(world, job->id, job->attempt))
            record_run(world, job);
    FOR_EACH (Event, event, changes->events) {
        int count = GPOINTER_TO_INT(g_hash_table_lookup(world->tally, event->type));

        g_hash_table_insert(world->tally, (char *)event->type, GINT_TO_POINTER(count + 1));
        world->digest = mix(mix(mix(world->digest, event->time_ms), event->job), g_str_hash(event->message));
        trace(world, "job %" G_GINT64_FORMAT ".%" G_GINT64_FORMAT " %s: %s", event->job, event->attempt, event->type,
              event->message);
    }
}

Changes *shell_save(World *world)
{
    g_autoptr(GError) error = NULL;

    core_settle(world->cluster);

    g_autoptr(Changes) changes = cluster_take_changes(world->cluster);
    if (changes->jobs->len + changes->nodes->len + changes->removed_jobs->len && chance(world, world->crash_chance)) {
        shell_crash(world);
        return NULL;
    }
    require(store_save(world->store, changes, OUTLASTS_POWER_CUT, &error), "%s", error->message);
    record_changes(world, changes);
    check_saved(world, changes);
    return g_steal_pointer(&changes);
}

static void send_want(World *world, Machine *machine, const Command *command, const Job *job)
{
    DesiredState desired = job ? job->desired : DESIRED_FORGET;
    json_t *message = json_pack("{s:s, s:I, s:I, s:s}", "type", "want", "job", (json_int_t)command->job, "attempt",
                                (json_int_t)command->attempt, "want", desired_state_names[desired]);

    if (job)
        json_object_update_new(message, json_pack("{s:I, s:I, s:I}", "master_port", (json_int_t)job->master_port,
                                                  "rescuer", (json_int_t)job->rescuer, "hung", (json_int_t)job->hung));
    trace(world, "%s is told to %s %" G_GINT64_FORMAT ".%" G_GINT64_FORMAT, machine->name, desired_state_names[desired],
          command->job, command->attempt);
    network_send(world, machine, &machine->to_agent, message, NULL);
}

static void carry_out(World *world, const Command *command)
{
    Job *job = cluster_live_job(world->cluster, command->job, command->attempt);
    Machine *machine = command->node ? machine_named(world, command->node) : NULL;
    bool reachable = machine && machine->linked;

    world->digest = mix(mix(world->digest, command->kind), command->job);
    if (command->kind == COMMAND_FORGET && reachable)
        send_want(world, machine, command, NULL);
    else if (command->kind == COMMAND_TELL && reachable && job)
        send_want(world, machine, command, job);
    else if (command->kind == COMMAND_OPEN && job)
        courier_open(courier_of(world, job), job);
    else if (command->kind == COMMAND_CLOSE && job)
        courier_of(world, job)->closing = true;
}

void shell_act(World *world, Changes *changes)
{
    g_autoptr(Changes) owned = changes;

    if (!owned)
        return;
    check_cluster(world);
    if (owned->jobs->len + owned->commands->len && chance(world, world->crash_chance)) {
        check_store_equals_memory(world);
        shell_crash(world);
        return;
    }
    FOR_EACH (Command, command, owned->commands)
        carry_out(world, command);
    FOR_EACH (Node, node, owned->removed_nodes)
        network_hang_up(machine_named(world, node->name));
}

/* The real loop may take in several events before it commits. */
static void commit_soon(World *world)
{
    if (chance(world, 0.6))
        shell_act(world, shell_save(world));
    else
        check_cluster(world);
}

static void take_message(World *world, Machine *machine, Node *node, const Message *message)
{
    const char *type = json_get_string(message->json, "type");

    machine->heard_at_ms = world->now_ms;
    core_node_heard(world->cluster, node);
    if (g_str_equal(type, "beat"))
        return;
    if (world->tracing) {
        g_autofree char *line = json_to_line(message->json);

        trace(world, "%s says %s", machine->name, line);
    }
    if (g_str_equal(type, "hello")) {
        machine->linked = true;
        core_node_connected(world->cluster, node, message->json);
    } else {
        core_gang_status(world->cluster, node, message->json);
        courier_take_status(world, machine, message);
    }
    commit_soon(world);
}

static void dial(World *world, Machine *machine)
{
    if (world->now_ms < MAX(machine->down_until_ms, machine->cut_until_ms)) {
        shell_hang_up(world, machine);
        return;
    }
    machine->dialled = true;
    machine->heard_at_ms = world->now_ms;
    network_send(world, machine, &machine->to_agent, json_pack("{s:s}", "type", "hello"), NULL);
}

static void link_tick(World *world, Machine *machine)
{
    Node *node;

    while (world->cluster && (node = cluster_node(world->cluster, machine->name))) {
        g_autoptr(Message) message = network_receive(world, machine, &machine->to_controller);

        if (message) {
            take_message(world, machine, node, message);
            continue;
        }
        if (!machine->dialled)
            dial(world, machine);
        else if (world->now_ms - machine->heard_at_ms > node->spec->timeout_ms / 2 ||
                 (machine->linked && !node->connected))
            shell_hang_up(world, machine);
        return;
    }
}

void shell_tick(World *world)
{
    g_autoptr(GError) error = NULL;

    if (world->now_ms < world->away_until_ms)
        return;
    if (!world->cluster) {
        trace(world, "the controller starts");
        world->cluster = store_load(world->store, &error);
        require(world->cluster, "%s", error->message);
    }

    int64_t gap_ms = world->now_ms - world->cluster->now_ms;
    core_set_time(world->cluster, world->now_ms);
    if (gap_ms > LONGEST_GAP_MS)
        core_wake(world->cluster);
    FOR_MACHINES (machine, world)
        link_tick(world, machine);
    for (int i = 0; i < MOST_JOBS && world->cluster; i++)
        if (courier_tick(world, &world->slots[i]))
            commit_soon(world);
    if (world->cluster)
        shell_act(world, shell_save(world));
}
