#include "tests/unit/trainer/support/trial.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"
#include "tests/unit/trainer/support/separate_device.h"
#include "trainer/device/loader/cuda_loader.h"
#include "trainer/prepare/prepare.h"

#define RANK_TIMEOUT_S 200

G_GNUC_PRINTF(1, 0) static json_t *parse_quoted(const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    json_t *value = json_loads(g_strdelimit(text, "'", '"'), 0, NULL);

    g_assert_nonnull(value);
    return value;
}

Trial *trial_new(int64_t global_batch_size, const char *train, ...)
{
    Trial *trial = g_new0(Trial, 1);
    va_list arguments;

    trial->folder = g_dir_make_tmp("spin-trial-XXXXXX", NULL);
    g_assert_nonnull(trial->folder);
    trial->global_batch_size = global_batch_size;
    va_start(arguments, train);
    trial->train = parse_quoted(train, arguments);
    va_end(arguments);
    return trial;
}

void trial_free(Trial *trial)
{
    g_assert_true(remove_tree(trial->folder, NULL));
    json_decref(trial->train);
    g_free(trial->folder);
    g_free(trial);
}

void trial_edit(Trial *trial, const char *edit, ...)
{
    va_list arguments;

    va_start(arguments, edit);
    g_autoptr(json_t) changes = parse_quoted(edit, arguments);
    va_end(arguments);
    json_object_update_recursive(trial->train, changes);
}

void trial_shard(Trial *trial, int stage, bool offload_optimizer, bool offload_param)
{
    trial_edit(trial,
               "{'deepspeed': {'zero_optimization': {'stage': %d, 'offload_optimizer': {'device': '%s'},"
               " 'offload_param': {'device': '%s'}}}}",
               stage, offload_optimizer ? "cpu" : "none", offload_param ? "cpu" : "none");
}

char *fixture_path(const char *name)
{
    const char *folder = g_getenv("SPIN_FIXTURES");
    g_autofree char *path =
        folder ? g_build_filename(folder, name, NULL) : g_test_build_filename(G_TEST_DIST, "fixtures", name, NULL);

    return g_canonicalize_filename(path, NULL);
}

static SyncSet *read_spec(const Trial *trial)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *train = json_dumps(trial->train, 0);
    g_autofree char *yaml =
        g_strdup_printf("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: trial}, spec: {train: %s}}", train);
    SyncSet *set = syncset_from_yaml(yaml, trial->folder, &error);

    g_assert_no_error(error);
    return set;
}

static void lay_out_inputs(const Trial *trial, const TrainSpec *spec, const char *inputs)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *blobs = g_build_filename(trial->folder, "blobs", NULL);
    g_autoptr(Prepared) prepared = train_prepare(spec, blobs, &error);
    const char *name;
    json_t *blob;

    g_assert_no_error(error);
    json_object_foreach (prepared->inputs, name, blob) {
        g_autofree char *source = g_build_filename(blobs, json_get_string(blob, "checksum"), NULL);
        g_autofree char *path = g_build_filename(inputs, name, NULL);
        g_autofree char *parent = g_path_get_dirname(path);

        g_assert_true(make_folder(parent, NULL));
        g_assert_no_errno(link(source, path));
    }
}

static Checkpoint *latest_checkpoint(const Trial *trial)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    Checkpoint *latest = NULL;

    checkpoints_find_latest(trial->folder, NULL, &latest, notes, &error);
    g_assert_no_error(error);
    g_assert_cmpuint(notes->len, ==, 0);
    g_assert_nonnull(latest);
    return latest;
}

int reserve_port(int *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    g_assert_no_errno(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    g_assert_no_errno(bind(fd, (struct sockaddr *)&address, size));
    g_assert_no_errno(getsockname(fd, (struct sockaddr *)&address, &size));
    *port = ntohs(address.sin_port);
    return fd;
}

/* Shared by the processes of an attempt. */
typedef struct {
    int orders[MAX_TRIAL_RANKS];
    int pids[MAX_TRIAL_RANKS];
} Board;

/* The supervisor inside a rank's process; the engine's callbacks take no context. */
static struct {
    int rank;
    Attempt attempt;
    Board *board;
    FILE *log;
} self;

static void upset(const Attempt *attempt, Board *board)
{
    if (attempt->upset == UPSET_KILL)
        kill(board->pids[attempt->victim], SIGKILL);
    else if (attempt->upset != UPSET_NONE)
        g_atomic_int_set(&board->orders[attempt->victim], attempt->upset == UPSET_STOP ? ORDER_STOP : ORDER_HALT);
}

static RankOrder give_order(void)
{
    return g_atomic_int_get(&self.board->orders[self.rank]);
}

static void take_report(json_t *taken)
{
    g_autoptr(json_t) message = taken;
    g_autofree char *line = json_to_line(message);
    const json_t *record = json_object_get(message, "record");

    fprintf(self.log, "%s\n", line);
    fflush(self.log);
    if (json_object_get(record, "loss") && json_get_int(record, "step") == self.attempt.upset_at)
        upset(&self.attempt, self.board);
    if (g_str_equal(json_get_string(message, "type"), "halted"))
        g_atomic_int_set(&self.board->orders[self.rank],
                         self.rank == self.attempt.rescuer ? ORDER_RESCUE : ORDER_LEAVE);
}

static char *log_path(const RankSetup *setup, int rank)
{
    return g_strdup_printf("%s/reports-%d.jsonl", setup->staging, rank);
}

G_GNUC_NORETURN static void be_rank(const RankSetup *setup, const Attempt *attempt, Board *board)
{
    g_autofree char *log = log_path(setup, setup->rank);
    g_autoptr(GError) error = NULL;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(RANK_TIMEOUT_S);
    g_assert_nonnull(freopen("/dev/null", "w", stdout));
    /* NCCL refuses two ranks on one GPU of one host. */
    g_setenv("NCCL_HOSTID", log, true);
    g_setenv("NCCL_SOCKET_IFNAME", "=lo", true);
    for (char **setting = g_strsplit(attempt->env[setup->rank] ?: "", " ", -1); *setting; setting++)
        putenv(*setting);
    board->pids[setup->rank] = getpid();
    self = (typeof(self)){setup->rank, *attempt, board, fopen(log, "w")};

    RankEnd end = train_rank(setup, &error);
    if (error)
        take_report(json_pack("{ss si ss}", "type", "error", "code", error->code, "message", error->message));
    if (attempt->separate_memory && end == RANK_FINISHED)
        take_report(json_pack("{ss sI}", "type", "device", "bytes", (json_int_t)separate_device_allocated_bytes()));
    _exit(end);
}

static int wait_for_rank(pid_t pid)
{
    int status = 0;

    g_assert_no_errno(waitpid(pid, &status, 0));
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    g_assert_cmpint(WTERMSIG(status), ==, SIGKILL);
    return RANK_KILLED;
}

static json_t *read_reports(const RankSetup *setup, int rank)
{
    g_autofree char *path = log_path(setup, rank);
    FILE *log = fopen(path, "r");
    json_t *reports = json_array();

    g_assert_nonnull(log);
    for (json_t *report; (report = json_loadf(log, JSON_DISABLE_EOF_CHECK, NULL));)
        json_array_append_new(reports, report);
    fclose(log);
    return reports;
}

static void run_ranks(RankSetup setup, const Attempt *attempt, Outcome *outcome)
{
    Board *board = mmap(NULL, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&setup.master_port);
    pid_t pids[MAX_TRIAL_RANKS] = {0};

    g_assert_true(board != MAP_FAILED);
    if (attempt->upset_at == 0 && attempt->upset != UPSET_KILL)
        upset(attempt, board);
    fflush(NULL);
    for (setup.rank = 0; setup.rank < attempt->ranks; setup.rank++) {
        pids[setup.rank] = fork();
        g_assert_cmpint(pids[setup.rank], >=, 0);
        if (pids[setup.rank] == 0)
            be_rank(&setup, attempt, board);
    }
    for (int rank = 0; rank < attempt->ranks; rank++) {
        outcome->ends[rank] = wait_for_rank(pids[rank]);
        outcome->reports[rank] = read_reports(&setup, rank);
    }
    munmap(board, sizeof(Board));
}

json_t *outcome_reports(const Outcome *outcome, int rank, const char *type)
{
    json_t *found = json_array(), *report;
    size_t i;

    json_array_foreach (outcome->reports[rank], i, report)
        if (g_str_equal(json_get_string(report, "type"), type))
            json_array_append(found, report);
    return found;
}

/* `first` is the report of part 0. */
static void commit_if_whole(const Trial *trial, const char *staging, const json_t *saves, const json_t *first,
                            Outcome *outcome)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) files = json_object();
    g_autofree char *staged = g_build_filename(staging, json_get_string(first, "folder"), NULL);
    int parts = 0;
    json_t *save;
    size_t i;

    json_array_foreach (saves, i, save)
        if (json_equal(json_object_get(save, "folder"), json_object_get(first, "folder"))) {
            json_object_update(files, json_object_get(save, "files"));
            parts++;
        }
    if (parts < json_get_int(first, "parts"))
        return;

    checkpoints_commit(trial->folder,
                       &(Checkpoint){staged, .step = json_get_int(first, "step"),
                                     .state = json_object_get(first, "state"), files,
                                     json_object_get(first, "tensors")},
                       &error);
    g_assert_no_error(error);
    json_array_append(outcome->saved_steps, json_object_get(first, "step"));
}

static void digest_reports(const Trial *trial, const RankSetup *setup, Outcome *outcome)
{
    g_autoptr(json_t) metrics = outcome_reports(outcome, 0, "metric");
    g_autoptr(json_t) saves = json_array();
    json_t *report;
    size_t i;

    json_array_foreach (metrics, i, report) {
        json_t *record = json_object_get(report, "record");

        json_array_append(json_object_get(record, "train_runtime") ? outcome->epochs
                          : json_object_get(record, "eval_set")    ? outcome->evaluations
                                                                   : outcome->training,
                          record);
    }
    for (int rank = 0; rank < setup->world_size; rank++) {
        g_autoptr(json_t) own = outcome_reports(outcome, rank, "saved");

        json_array_extend(saves, own);
    }
    json_array_foreach (saves, i, report)
        if (json_get_int(report, "part") == 0)
            commit_if_whole(trial, setup->staging, saves, report, outcome);
}

Outcome *trial_run(Trial *trial, Attempt attempt)
{
    g_autoptr(SyncSet) set = read_spec(trial);
    g_autoptr(Checkpoint) latest = attempt.resume ? latest_checkpoint(trial) : NULL;
    g_autofree char *staging = g_strdup_printf("%s/attempt-%d", trial->folder, ++trial->attempts);
    g_autofree char *inputs = g_build_filename(staging, "inputs", NULL);
    RankSetup setup = {.world_size = attempt.ranks,
                       .threads = MAX(attempt.threads, 1),
                       .open_device = attempt.on_gpu || g_getenv("SPIN_TEST_GPU") ? cuda_device_open
                                      : attempt.separate_memory                   ? separate_device_open
                                                                                  : NULL,
                       .master_address = "127.0.0.1",
                       .gang_key = staging,
                       .spec = set->train,
                       .global_batch_size = trial->global_batch_size,
                       .inputs = inputs,
                       .resume = latest ? latest->path : NULL,
                       .staging = staging,
                       .report = take_report,
                       .order = give_order};
    Outcome outcome = {
        .training = json_array(), .evaluations = json_array(), .epochs = json_array(), .saved_steps = json_array()};

    lay_out_inputs(trial, set->train, inputs);
    run_ranks(setup, &attempt, &outcome);
    digest_reports(trial, &setup, &outcome);
    return g_memdup2(&outcome, sizeof outcome);
}

Outcome *trial_run_to(Trial *trial, Attempt attempt, RankEnd end)
{
    Outcome *outcome = trial_run(trial, attempt);

    for (int rank = 0; rank < attempt.ranks; rank++) {
        g_autoptr(json_t) errors = outcome_reports(outcome, rank, "error");

        if (end != RANK_FAILED)
            assert_column(errors, "message", "");
        g_assert_cmpint(outcome->ends[rank], ==, end);
    }
    return outcome;
}

void outcome_free(Outcome *outcome)
{
    for (int rank = 0; rank < MAX_TRIAL_RANKS; rank++)
        json_decref(outcome->reports[rank]);
    json_decref(outcome->training);
    json_decref(outcome->evaluations);
    json_decref(outcome->epochs);
    json_decref(outcome->saved_steps);
    g_free(outcome);
}

GBytes *trial_weights(const Trial *trial)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Checkpoint) latest = latest_checkpoint(trial);
    g_autofree char *path = g_build_filename(
        trial->folder, checkpoint_is_of_adapter(latest) ? ADAPTER_WEIGHTS : CHECKPOINT_EXPORTED_WEIGHTS, NULL);
    char *contents = NULL;
    size_t bytes = 0;

    checkpoint_export(latest, trial->folder, &error);
    g_assert_no_error(error);
    g_assert_true(g_file_get_contents(path, &contents, &bytes, NULL));
    return g_bytes_new_take(contents, bytes);
}

json_t *trial_parts(const Trial *trial)
{
    g_autoptr(Checkpoint) latest = latest_checkpoint(trial);

    return json_incref(latest->files);
}

void assert_same_records(const json_t *records, const json_t *expected, size_t first, double tolerance)
{
    static const char *const keys[] = {"step",          "epoch",      "loss",      "grad_norm",
                                       "learning_rate", "loss_scale", "eval_loss", "eval_accuracy"};

    g_assert_cmpuint(first + json_array_size(records), ==, json_array_size(expected));
    for (size_t i = 0; i < json_array_size(records); i++)
        for (size_t k = 0; k < G_N_ELEMENTS(keys); k++) {
            double value = json_get_number(json_array_get(expected, first + i), keys[k]);

            g_assert_cmpfloat(fabs(json_get_number(json_array_get(records, i), keys[k]) - value), <=,
                              tolerance * value);
        }
}

void assert_column(const json_t *records, const char *key, const char *expected)
{
    g_autoptr(GString) column = g_string_new(NULL);
    json_t *record;
    size_t i;

    json_array_foreach (records, i, record) {
        g_autofree char *text = json_dumps(key ? json_object_get(record, key) : record,
                                           JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(6));

        g_string_append_printf(column, "%s%s", i ? " " : "", text ?: "-");
    }
    g_assert_cmpstr(g_strdelimit(column->str, "\"", '\''), ==, expected);
}
