#include "scheduler/api/late_inputs.h"

#include <gio/gio.h>

#include "scheduler/core/dependencies.h"
#include "scheduler/store/private_file.h"
#include "syncset/api/apply_request.h"
#include "syncset/base/blob_hold.h"
#include "syncset/protocol/home.h"

enum {
    MAX_READERS = 4
};

typedef struct {
    State *state;
    char *key;
    int64_t stamp;
    Fd hold;
    int64_t job;
} Reader;

static GHashTable *running_keys;
/* This was the cluster's `jobs_considered` at the last search. Whatever lets a job need its inputs leads to a pass. */
static int64_t searched_at = UNSET;

/* Jobs with one key, such as the members of a sweep of commands, share a reader. An edit changes the key. */
static char *key_of(const Cluster *cluster, const Job *job)
{
    const SyncSet *spec = job->now.spec;
    g_autoptr(json_t) key = json_pack("[I, o, s?, O?]", (json_int_t)core_after_stamp(cluster, spec),
                                      plan_encode(job->now.plan), spec->project, spec->train ? spec->json : NULL);

    return json_to_line(key);
}

/* Takes the reader. `plan` is NULL if it has failed. */
static void conclude(Reader *reader, Plan *plan, const char *message)
{
    Cluster *cluster = state_cluster(reader->state);
    g_autoptr(GPtrArray) queue = g_ptr_array_copy(cluster->queue, NULL, NULL);

    if (plan)
        plan->late->stamp = reader->stamp;
    FOR_EACH (Job, job, queue) {
        bool may_share = job->id == reader->job || !job->now.spec->train;
        g_autofree char *key = may_share && core_needs_inputs(cluster, job) ? key_of(cluster, job) : NULL;

        if (g_strcmp0(key, reader->key) == 0)
            core_inputs_read(cluster, job, codec_copy(&plan_codec, plan), message);
    }
    /* The hold lasts until the stored plans name the new blobs. */
    state_commit(reader->state, NULL);
    g_hash_table_remove(running_keys, reader->key);
    searched_at = UNSET;
    fd_close(&reader->hold);
    g_free(reader);
}

static void on_ended(GObject *source, GAsyncResult *result, void *reader)
{
    g_autoptr(GSubprocess) child = G_SUBPROCESS(source);
    g_autofree char *output = NULL, *said = NULL;
    bool has_ended = g_subprocess_communicate_utf8_finish(child, result, &output, &said, NULL);
    g_autoptr(json_t) json = has_ended && g_subprocess_get_successful(child) ? json_loads(output, 0, NULL) : NULL;
    g_autoptr(Plan) plan = json ? plan_decode(json, NULL) : NULL;
    const char *message = said ? g_strstrip(said) : "";

    if (plan && plan->late)
        conclude(reader, plan, message);
    else
        conclude(reader, NULL, *message ? message : "the process that read its inputs was killed");
}

/* Takes `key`. */
static void start_reader(State *state, const Job *job, char *key)
{
    g_autofree char *program = sibling_program("spinctl"), *blobs = home_blobs(state_home(state));
    g_autoptr(json_t) json = definition_encode(&job->now);
    g_autofree char *input = json_to_line(json);
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) env = private_file_for_downloads(state_home(state), job);
    g_autoptr(GSubprocessLauncher) launcher = g_subprocess_launcher_new(
        G_SUBPROCESS_FLAGS_STDIN_PIPE | G_SUBPROCESS_FLAGS_STDOUT_PIPE | G_SUBPROCESS_FLAGS_STDERR_PIPE);
    Reader *reader =
        NEW(Reader, state, key, core_after_stamp(state_cluster(state), job->now.spec), blobs_hold(blobs), job->id);

    g_subprocess_launcher_set_environ(launcher, env);

    GSubprocess *child =
        g_subprocess_launcher_spawn(launcher, &error, program, "apply", LATE_INPUTS_OPTION, blobs, NULL);
    g_hash_table_add(running_keys, key);
    if (child)
        g_subprocess_communicate_utf8_async(child, input, NULL, on_ended, reader);
    else
        conclude(reader, NULL, error->message);
}

void late_inputs_tick(State *state)
{
    const Cluster *cluster = state_cluster(state);

    if (searched_at == cluster->jobs_considered)
        return;
    searched_at = cluster->jobs_considered;
    running_keys = running_keys ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    /* A reader that cannot start takes jobs out of the queue. */
    for (guint i = 0; i < cluster->queue->len && g_hash_table_size(running_keys) < MAX_READERS; i++) {
        const Job *job = cluster->queue->pdata[i];
        g_autofree char *key = core_needs_inputs(cluster, job) ? key_of(cluster, job) : NULL;

        if (key && !g_hash_table_contains(running_keys, key))
            start_reader(state, job, g_steal_pointer(&key));
    }
}
