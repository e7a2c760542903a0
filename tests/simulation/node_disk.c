/* A gang's folder on a node. Its tasks run in order, late, or not at all if the agent dies first. */
#include "syncset/base/file_set.h"
#include "tests/simulation/world.h"

enum {
    MASTER_PORT = 20000
};

typedef struct {
    GangCommand command;
    bool is_log; /* Instead of a command, it is a write to the log of `command.rank`. */
} DiskTask;

static void disk_task_free(void *pointer)
{
    g_autofree DiskTask *task = pointer;

    json_decref(task->command.entry);
    g_free(task->command.folder);
}

void node_disk_take_command(NodeGang *gang, const GangCommand *command)
{
    DiskTask task = {*command};

    json_incref(task.command.entry);
    task.command.folder = g_strdup(command->folder);
    g_queue_push_tail(&gang->tasks, g_memdup2(&task, sizeof task));
}

void node_disk_write_log(NodeGang *gang, int rank)
{
    g_queue_push_tail(&gang->tasks, g_memdup2(&(DiskTask){{.rank = rank}, .is_log = true}, sizeof(DiskTask)));
}

void node_disk_drop_tasks(NodeGang *gang)
{
    g_queue_clear_full(&gang->tasks, disk_task_free);
}

bool node_gang_has_own_output(const NodeGang *gang)
{
    return !gang->run->engine && !gang->machine->sees_output_dirs;
}

static bool disk_fails(World *world, Run *run, double probability)
{
    bool fails = !world->calm && chance(world, probability);

    run->sabotaged |= fails;
    run->met_bad_disk |= fails;
    return fails;
}

static void prepare(World *world, NodeGang *gang)
{
    const Machine *machine = gang->machine;
    Run *run = gang->run;

    gang->has_folder = true;
    if (disk_fails(world, run, 0.01)) {
        agent_give_event(world, gang, (GangEvent){GANG_FAILED, .error = "the disk is full"});
    } else if (!world->calm && chance(world, 0.01)) {
        agent_give_event(world, gang, (GangEvent){GANG_REFUSED, .error = "ada holds GPU 0"});
    } else if (!gang->has_inputs && chance(world, 0.3)) {
        agent_give_event(world, gang, (GangEvent){GANG_LACKS_INPUTS});
    } else {
        run->ready_machines |= 1U << machine->index;
        agent_give_event(world, gang,
                         (GangEvent){GANG_PREPARED, .shared = machine->sees_output_dirs,
                                     .port = run->machine_of[0] == machine->index ? MASTER_PORT : 0});
    }
}

static void note_part(Run *run, const SavedReport *part)
{
    guint64 bit = UINT64_C(1) << part->step;

    if (g_str_has_prefix(part->folder, "rescue"))
        run->rescued |= bit;
    else if ((run->parts[part->step] |= 1U << part->part) == (1U << run->world_size) - 1)
        run->whole |= bit;
}

static void append_to_journal(World *world, NodeGang *gang, json_t *json)
{
    g_auto(JournalEntry) entry = {0};
    bool fails = disk_fails(world, gang->run, 0.001);

    require(journal_entry_decode(json, &entry, NULL), "a gang writes an entry that cannot be read");
    if (!fails)
        json_array_append(gang->journal, json);
    if (!fails && entry.type == JOURNAL_SAVED)
        note_part(gang->run, &entry.saved);
    agent_give_event(world, gang,
                     (GangEvent){GANG_JOURNALED, .entry = &entry, .bytes = (int64_t)json_array_size(gang->journal),
                                 .error = fails ? "the disk is full" : NULL});
}

/* Returns how the command's output differs from what the agent believes output_dir to have. */
static json_t *list_changes(const NodeGang *gang)
{
    json_t *changes = json_object();

    FOR_FILES (file, gang->files) {
        const char *name = g_str_has_prefix(file.name, "output/") ? file.name + strlen("output/") : NULL;

        if (name && file_set_get(gang->at_home, name).bytes != file.bytes)
            folder_write(changes, name, file.bytes);
    }
    return changes;
}

static void pack_delta(World *world, NodeGang *gang, int64_t number)
{
    json_decref(gang->delta);
    gang->delta = list_changes(gang);
    FOR_FILES (file, gang->delta) {
        g_autofree char *name = g_strdup_printf(OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT "/%s", number, file.name);

        folder_write(gang->files, name, file.bytes);
        json_object_del(gang->at_home, file.name);
    }
    agent_give_event(world, gang, (GangEvent){GANG_DELTA_PACKED, .files = gang->delta});
}

static void settle_delta(NodeGang *gang, const GangCommand *command)
{
    g_autofree char *name = g_strdup_printf(OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT, command->number);

    folder_remove(gang->files, name);
    if (command->delivered)
        json_object_update(gang->at_home, gang->delta);
}

static void delete_save(NodeGang *gang, const char *folder)
{
    g_autofree char *spooled = g_strconcat("spool/", folder, NULL);

    folder_remove(gang->files, spooled);
    if (gang->machine->sees_output_dirs) {
        folder_remove(gang->run->staging, folder);
        gang->run->may_lack_save = true;
    }
}

static void run_command(World *world, NodeGang *gang, const GangCommand *command)
{
    g_autoptr(json_t) changes = NULL;

    switch (command->type) {
    case GANG_DO_PREPARE:
        prepare(world, gang);
        break;
    case GANG_DO_FETCH:
        /* A fetch ends with its connection. */
        gang->has_inputs |= gang->machine->greeted;
        if (gang->has_inputs)
            agent_give_event(world, gang, (GangEvent){GANG_FETCHED});
        break;
    case GANG_DO_JOURNAL:
        append_to_journal(world, gang, command->entry);
        break;
    case GANG_DO_START:
        require(command->port == MASTER_PORT, "ranks got no port to meet at");
        ranks_start(world, gang);
        break;
    case GANG_DO_DELETE_SAVE:
        delete_save(gang, command->folder);
        break;
    case GANG_DO_PACK_DELTA:
        pack_delta(world, gang, command->number);
        break;
    case GANG_DO_SETTLE_DELTA:
        settle_delta(gang, command);
        break;
    case GANG_DO_LIST_OUTPUTS:
        changes = node_gang_has_own_output(gang) ? list_changes(gang) : NULL;
        agent_give_event(world, gang, (GangEvent){GANG_OUTPUTS_LISTED, .files = changes});
        break;
    default:
        require(command->type == GANG_DO_REMOVE && !node_gang_has_living_ranks(gang), "a living rank loses its folder");
        gang->is_removed = true;
        agent_give_event(world, gang, (GangEvent){GANG_REMOVED});
    }
}

static void write_log(World *world, NodeGang *gang, int rank)
{
    g_autofree char *name = g_strdup_printf(RANK_LOG_FILE, rank);
    int64_t bytes = ++gang->run->ranks[rank].log_bytes;

    folder_write(gang->files, name, bytes);
    agent_give_event(world, gang, (GangEvent){GANG_RANK_LOGGED, rank, .bytes = bytes});
}

void node_disk_tick(World *world, NodeGang *gang)
{
    if (world->now_ms < gang->machine->disk_frozen_until_ms) {
        /* Ranks that cannot start, or whose ends cannot be recorded, look hung. */
        gang->run->sabotaged |= gang->tasks.length > 0;
        return;
    }
    while (gang->tasks.length && !gang->is_removed && chance(world, 0.93)) {
        DiskTask *task = g_queue_pop_head(&gang->tasks);

        if (task->is_log)
            write_log(world, gang, task->command.rank);
        else
            run_command(world, gang, &task->command);
        disk_task_free(task);
        check_no_last_copy_is_gone(world, gang->run);
    }
}
