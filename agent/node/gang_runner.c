#include "agent/node/gang_runner.h"

#include <sys/statvfs.h>

#include "agent/files/inputs.h"
#include "agent/files/outputs.h"
#include "agent/host/pinning.h"
#include "agent/host/route.h"
#include "agent/node/rank_process.h"
#include "agent/node/rank_setup.h"
#include "agent/process/processes.h"
#include "syncset/protocol/log_file.h"

enum {
    /* When more than this waits for the disk, the ranks' output and reports are no longer read. */
    BACKLOG_BYTES = 4 << 20,
    /* A task counts for this much besides its text. It is about the size of a journal's entry. */
    TASK_BYTES = 2048,
};

typedef struct {
    GangRunner *runner;
    const RankBooking *booking;
    LogWriter log;
    RankPlacement placement;
    Fd cpu_claim;
    RankProcess *process; /* It is NULL unless the rank is running, or about to be. */
    GPid supervisor;
} RunnerRank;

struct GangRunner {
    NodeContext *node;
    Gang *gang;
    guint timer;
    int64_t timer_ms;

    GangFolder folder;
    LogWriter journal;
    RunnerRank *ranks;
    guint n_ranks;
    Outputs *outputs;
    int port;
    CacheUser *cache_user; /* It is NULL unless the gang is preparing. */
    json_t *missing;       /* These inputs have yet to come. It is NULL until the folder is created. */

    Worker *worker;
    Worker *packer; /* Copying a large output must not hold up the logs. */
    int64_t backlog_bytes;
};

/* A command on its way through a thread. Its work fills in the event that answers it. */
typedef struct Task Task;
struct Task {
    bool (*work)(Task *task, GError **error);
    GangEvent answer;
    void (*then)(Task *task); /* It runs on the main loop in place of handling the answer. */
    GangRunner *runner;
    RunnerRank *rank;
    json_t *json;
    void *text;
    size_t bytes;
    int64_t number;
    GArray *supervisors;
    SupervisorEnds ends;
};

static void add_to_backlog(GangRunner *runner, int64_t bytes)
{
    bool was_full = runner->backlog_bytes > BACKLOG_BYTES;

    runner->backlog_bytes += bytes;
    for (guint i = 0; was_full != (runner->backlog_bytes > BACKLOG_BYTES) && i < runner->n_ranks; i++)
        if (runner->ranks[i].process)
            rank_process_pause(runner->ranks[i].process, !was_full);
}

static bool run_task(void *task, GError **error)
{
    return ((Task *)task)->work(task, error);
}

static void finish_task(void *data, const GError *error)
{
    g_autofree Task *task = data;
    GangRunner *runner = task->runner;

    task->answer.error = error ? error->message : NULL;
    if (task->then)
        task->then(task);
    else
        gang_runner_handle(runner, &task->answer);
    json_decref(task->answer.files);
    json_decref(task->json);
    g_free(task->text);
    add_to_backlog(runner, -(int64_t)(TASK_BYTES + task->bytes));
    if (gang_runner_is_idle(runner))
        runner->node->idle(runner, runner->node->data);
}

/* A task without a worker gets a thread of its own. */
static void submit(GangRunner *runner, Worker *worker, Task task)
{
    task.runner = runner;
    add_to_backlog(runner, (int64_t)(TASK_BYTES + task.bytes));
    if (worker)
        worker_run(worker, run_task, finish_task, g_memdup2(&task, sizeof task));
    else
        run_in_background(run_task, finish_task, g_memdup2(&task, sizeof task));
}

static void fail_gang(GangRunner *runner, const GError *error)
{
    gang_runner_handle(runner, &(GangEvent){GANG_FAILED, .error = error->message});
}

/* Preparing. */

/* A gang that lacks no input is prepared in one task, since short jobs would feel a second. */
static bool prepare_folder(Task *task, GError **error)
{
    GangRunner *runner = task->runner;
    GangFolder *folder = &runner->folder;

    if (task->json &&
        !(gang_folder_create(folder, error) && inputs_find_missing(folder, runner->node->cache, task->json, error)))
        return false;
    if (json_object_size(task->json)) {
        task->answer.type = GANG_LACKS_INPUTS;
    } else if (inputs_place(folder, error)) {
        outputs_note_restored(runner->outputs);
        task->answer = (GangEvent){GANG_PREPARED, .shared = folder->shared, .port = runner->port};
    }
    return task->answer.type != GANG_FAILED;
}

static void on_fetched(void *runner, const GError *error)
{
    if (error)
        fail_gang(runner, error);
    else
        gang_runner_handle(runner, &(GangEvent){GANG_FETCHED});
}

static bool reserve_port(GangRunner *runner, GError **error)
{
    do
        runner->port = free_port(error);
    while (runner->port && !g_hash_table_add(runner->node->ports, GINT_TO_POINTER(runner->port)));
    return runner->port != 0;
}

static void prepare(GangRunner *runner)
{
    g_autoptr(GError) error = NULL;
    Task task = {prepare_folder, {GANG_FAILED}};

    if (!runner->missing) {
        runner->missing = json_object();
        runner->cache_user = cache_enter(runner->node->cache, on_fetched, runner);
        task.json = json_incref(runner->missing);
        if (runner->n_ranks && runner->ranks[0].booking->rank == 0)
            reserve_port(runner, &error);
    }
    submit(runner, runner->worker, task);
    if (error)
        fail_gang(runner, error);
}

/* The journal and the logs. */

static bool write_entry(Task *task, GError **error)
{
    g_autofree char *text = json_to_line(task->json), *line = g_strconcat(text, "\n", NULL);
    bool is_written = log_append_whole(&task->runner->journal, line, strlen(line), error);

    task->answer.bytes = task->runner->journal.bytes;
    return is_written;
}

/* `event` is a GANG_JOURNALED that lacks only its entry. */
static void hand_back_entry(GangRunner *runner, const json_t *json, GangEvent event, bool is_replay)
{
    g_auto(JournalEntry) entry = {0};
    g_autoptr(GError) error = NULL;

    if (!journal_entry_decode(json, &entry, &error)) {
        g_printerr("spin-agent: %s: %s\n", runner->journal.path, error->message);
        return;
    }
    if (is_replay && entry.type == JOURNAL_DELTA)
        outputs_note_delta(runner->outputs, entry.delta.files);
    event.entry = &entry;
    gang_runner_handle(runner, &event);
}

static void on_entry_written(Task *task)
{
    hand_back_entry(task->runner, task->json, task->answer, false);
}

static bool write_log(Task *task, GError **error)
{
    log_append(&task->rank->log, task->text, task->bytes);
    task->answer.bytes = task->rank->log.bytes;
    return true;
}

static void on_rank_output(const char *text, size_t bytes, void *data)
{
    RunnerRank *rank = data;

    submit(rank->runner, rank->runner->worker,
           (Task){write_log,
                  {GANG_RANK_LOGGED, rank->booking->rank},
                  .rank = rank,
                  .text = g_memdup2(text, bytes),
                  .bytes = bytes});
}

/* Ranks. */

/* A node that claims more CPUs than it has cannot give any rank its own. */
static void pin(RunnerRank *rank)
{
    NodeContext *node = rank->runner->node;
    int64_t millicpus = rank->booking->millicpus;
    uint64_t gpus = rank->booking->gpus;
    CpuRequest request = {(int)(millicpus / 1000), gpus ? gpus_numa_node(node->gpus, __builtin_ctzll(gpus)) : -1};
    cpu_set_t chosen;

    if (millicpus <= 0 || millicpus % 1000 || !node->topology ||
        rank->runner->folder.launch->node_millicpus > INT64_C(1000) * node->topology->len ||
        !cpus_claim(node->topology, &node->pinned, request, &chosen, &rank->cpu_claim))
        return;
    rank->placement.cpus = chosen;
    CPU_OR(&node->pinned, &node->pinned, &chosen);
}

static void on_rank_event(const GangEvent *event, void *data)
{
    RunnerRank *rank = data;
    NodeContext *node = rank->runner->node;

    if (event->type == GANG_RANK_EXITED) {
        rank->process = NULL;
        rank->supervisor = 0;
        CPU_XOR(&node->pinned, &node->pinned, &rank->placement.cpus);
        fd_close(&rank->cpu_claim);
    }
    gang_runner_handle(rank->runner, event);
}

static bool spawn(Task *task, GError **error)
{
    task->answer.pid = rank_spawn(&task->rank->placement, task->ends, error);
    supervisor_ends_close(&task->ends);
    return task->answer.pid != 0;
}

static void on_spawned(Task *task)
{
    if (task->answer.error)
        gang_runner_handle(task->runner, &task->answer);
    task->rank->supervisor = task->answer.pid;
    rank_process_watch(task->rank->process, task->answer.pid);
}

static void start_rank(GangRunner *runner, int index, int master_port)
{
    static const RankHandlers handlers = {on_rank_event, on_rank_output};
    RunnerRank *rank = &runner->ranks[index];
    Task task = {spawn, {GANG_FAILED}, on_spawned, .rank = rank};
    int number = rank->booking->rank;
    g_autoptr(GError) error = NULL;

    rank->process =
        rank_process_new(number, rank_token(runner->folder.launch, number), &handlers, rank, &task.ends, &error);
    if (!rank->process) {
        fail_gang(runner, error);
        gang_runner_handle(runner, &(GangEvent){GANG_RANK_EXITED, number, .exit_code = UNSET});
        return;
    }
    rank->placement = (RankPlacement){&runner->folder, index, master_port, runner->node->gpus};
    pin(rank);
    submit(runner, runner->worker, task);
}

/* Saves and output. */

static bool measure_disk(Task *task, GError **error)
{
    g_autofree char *spool = gang_folder_spool(&task->runner->folder);
    struct statvfs disk;

    task->answer.bytes = statvfs(spool, &disk) == 0 ? (int64_t)(disk.f_bavail * disk.f_frsize) : UNSET;
    return true;
}

static void delete_save(const GangRunner *runner, const char *name)
{
    g_autofree char *spool = gang_folder_spool(&runner->folder), *path = g_build_filename(spool, name, NULL);

    remove_in_background(path);
}

static bool pack_delta(Task *task, GError **error)
{
    g_autoptr(GArray) supervisors = task->supervisors;

    return (task->answer.files = outputs_pack(task->runner->outputs, task->number, supervisors, error));
}

static void on_delta_packed(Task *task)
{
    outputs_note_delta(task->runner->outputs, task->answer.files);
    gang_runner_handle(task->runner, &task->answer);
}

static GArray *list_supervisors(const GangRunner *runner)
{
    GArray *pids = g_array_new(false, false, sizeof(pid_t));

    for (guint i = 0; i < runner->n_ranks; i++)
        if (runner->ranks[i].supervisor)
            g_array_append_val(pids, runner->ranks[i].supervisor);
    return pids;
}

static bool list_outputs(Task *task, GError **error)
{
    return (task->answer.files = outputs_list(task->runner->outputs, error));
}

static bool keep_output(Task *task, GError **error)
{
    outputs_keep(task->runner->outputs);
    return true;
}

void gang_runner_keep_output(GangRunner *runner)
{
    submit(runner, runner->worker, (Task){keep_output, {GANG_TICK}});
}

char *gang_runner_find_file(GangRunner *runner, const char *name, Worker **worker)
{
    g_auto(GStrv) parts = g_strsplit(name, "/", 3);

    if (g_strv_length(parts) == 3 && g_str_equal(parts[0], "spool"))
        gang_runner_handle(runner, &(GangEvent){GANG_SAVE_READ, .folder = parts[1]});
    *worker = runner->worker;
    return gang_folder_path(&runner->folder, name);
}

/* Even closing a file can wait for its server. */
static bool remove_folder(Task *task, GError **error)
{
    GangRunner *runner = task->runner;

    fd_close(&runner->journal.fd);
    for (guint i = 0; i < runner->n_ranks; i++)
        fd_close(&runner->ranks[i].log.fd);
    return remove_tree(runner->folder.path, error);
}

/* Driving the state machine. */

static void carry_out(GangRunner *runner, const GangCommand *command)
{
    switch (command->type) {
    case GANG_DO_REPORT:
        if (!runner->node->send_report(command->report, runner->node->data))
            gang_runner_handle(runner, &(GangEvent){GANG_REPORT_REFUSED});
        break;
    case GANG_DO_PREPARE:
        prepare(runner);
        break;
    case GANG_DO_FETCH:
        cache_fetch(runner->cache_user, runner->missing);
        break;
    case GANG_DO_JOURNAL:
        submit(runner, runner->worker,
               (Task){write_entry, {GANG_JOURNALED}, on_entry_written, .json = json_incref(command->entry)});
        break;
    case GANG_DO_START:
        for (guint i = 0; i < runner->n_ranks; i++)
            start_rank(runner, (int)i, command->port);
        break;
    case GANG_DO_ORDER:
        for (guint i = 0; i < runner->n_ranks; i++)
            if (runner->ranks[i].booking->rank == command->rank && runner->ranks[i].process)
                rank_process_order(runner->ranks[i].process, command->order);
        break;
    case GANG_DO_MEASURE_DISK:
        /* The spool may be in output_dir, and the journal must not wait for that. */
        submit(runner, NULL, (Task){measure_disk, {GANG_DISK_MEASURED}});
        break;
    case GANG_DO_DELETE_SAVE:
        delete_save(runner, command->folder);
        break;
    case GANG_DO_PACK_DELTA:
        submit(runner, runner->packer,
               (Task){pack_delta,
                      {GANG_DELTA_PACKED},
                      on_delta_packed,
                      .number = command->number,
                      .supervisors = list_supervisors(runner)});
        break;
    case GANG_DO_SETTLE_DELTA:
        outputs_settle_delta(runner->outputs, command->number, command->delivered);
        break;
    case GANG_DO_LIST_OUTPUTS:
        outputs_stop(runner->outputs);
        submit(runner, runner->packer, (Task){list_outputs, {GANG_OUTPUTS_LISTED}});
        break;
    case GANG_DO_REMOVE:
        submit(runner, runner->worker, (Task){remove_folder, {GANG_REMOVED}});
        break;
    }
}

static gboolean on_timer(void *data)
{
    GangRunner *runner = data;

    runner->timer = 0;
    runner->timer_ms = INT64_MAX;
    gang_runner_handle(runner, &(GangEvent){GANG_TICK});
    return G_SOURCE_REMOVE;
}

void gang_runner_handle(GangRunner *runner, const GangEvent *event)
{
    g_autoptr(GArray) commands = gang_commands_new();
    int64_t now_ms = g_get_monotonic_time() / 1000, due_ms = gang_handle(runner->gang, event, now_ms, commands);

    if (due_ms < runner->timer_ms) {
        g_clear_handle_id(&runner->timer, g_source_remove);
        runner->timer = g_timeout_add(due_ms - now_ms, on_timer, runner);
        runner->timer_ms = due_ms;
    }
    for (guint i = 0; i < commands->len; i++)
        carry_out(runner, &g_array_index(commands, GangCommand, i));
    if (gang_state(runner->gang) != GANG_PREPARING)
        g_clear_pointer(&runner->cache_user, cache_leave);
}

GangRunner *gang_runner_new(NodeContext *node, Launch *launch)
{
    GangRunner *runner = g_new(GangRunner, 1);

    *runner = (GangRunner){
        .node = node,
        .gang = gang_new(launch, launch->spec->train != NULL),
        .timer_ms = INT64_MAX,
        .folder = gang_folder_of(node->folder, launch),
        .ranks = g_new(RunnerRank, launch->ranks->len),
        .worker = worker_new(),
        .packer = worker_new(),
    };
    runner->journal = (LogWriter){gang_folder_path(&runner->folder, JOURNAL_FILE), -1};
    runner->outputs = outputs_new(&runner->folder);
    FOR_EACH (RankBooking, booking, launch->ranks) {
        char *log_path = g_strdup_printf("%s/" RANK_LOG_FILE, runner->folder.path, booking->rank);

        runner->ranks[runner->n_ranks++] = (RunnerRank){runner, booking, {log_path, -1}, .cpu_claim = -1};
    }
    return runner;
}

void gang_runner_recover(GangRunner *runner)
{
    g_autofree char *journal = NULL, *token = rank_token(runner->folder.launch, UNSET);
    const char *line = g_file_get_contents(runner->journal.path, &journal, NULL, NULL) ? journal : "";

    for (RunnerRank *rank = runner->ranks; rank < runner->ranks + runner->n_ranks; rank++) {
        rank->log.bytes = log_size(rank->log.path);
        gang_runner_handle(runner, &(GangEvent){GANG_RANK_LOGGED, rank->booking->rank, .bytes = rank->log.bytes});
    }
    for (const char *line_end; (line_end = strchr(line, '\n')); line = line_end + 1) {
        g_autoptr(json_t) json = json_loadb(line, line_end - line, 0, NULL);

        runner->journal.bytes += line_end + 1 - line;
        hand_back_entry(runner, json, (GangEvent){GANG_JOURNALED, .bytes = runner->journal.bytes}, true);
    }
    if (gang_state(runner->gang) != GANG_ENDED)
        kill_by_token(token);
    gang_runner_handle(runner, &(GangEvent){GANG_RECOVERED, .bytes = runner->journal.bytes});
}

void gang_runner_free(GangRunner *runner)
{
    g_clear_handle_id(&runner->timer, g_source_remove);
    g_hash_table_remove(runner->node->ports, GINT_TO_POINTER(runner->port));
    worker_free(runner->packer);
    worker_free(runner->worker);
    json_decref(runner->missing);
    outputs_free(runner->outputs);
    for (guint i = 0; i < runner->n_ranks; i++)
        g_free(runner->ranks[i].log.path);
    g_free(runner->ranks);
    g_free(runner->journal.path);
    gang_folder_clear(&runner->folder);
    gang_free(runner->gang);
    g_free(runner);
}

GangId gang_runner_id(const GangRunner *runner)
{
    return (GangId){runner->folder.launch->job, runner->folder.launch->attempt};
}

GangState gang_runner_state(const GangRunner *runner)
{
    return gang_state(runner->gang);
}

bool gang_runner_is_idle(const GangRunner *runner)
{
    return gang_state(runner->gang) >= GANG_ENDED && runner->backlog_bytes == 0;
}

uint64_t gang_runner_gpus_in_use(const GangRunner *runner)
{
    uint64_t gpus = 0;

    for (guint i = 0; i < runner->n_ranks; i++)
        gpus |= runner->ranks[i].process ? runner->ranks[i].booking->gpus : 0;
    return gpus;
}
