#include "scheduler/controller.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <sys/file.h>

#include "scheduler/nodes/link.h"
#include "scheduler/sync/attempt_sync.h"
#include "syncset/base/background.h"
#include "syncset/base/files.h"
#include "syncset/protocol/home.h"

enum {
    TICK_MS = 100,
    /* A longer gap between events means that we slept or stalled, not that the nodes did. */
    STALL_MS = 400,
    SLEEP_MS = 15000,
    TIDY_SECONDS = 3600,
};

Cluster *controller_cluster(Controller *controller)
{
    Cluster *cluster = controller->cluster;
    int64_t now_ms = g_get_real_time() / 1000, gap_ms = now_ms - cluster->now_ms;

    core_set_time(cluster, now_ms);
    if (gap_ms < 0 || gap_ms > SLEEP_MS)
        core_wake(cluster);
    else if (gap_ms > STALL_MS)
        core_discount_stall(cluster, gap_ms);
    return cluster;
}

static void carry_out(Controller *controller, const Command *command)
{
    Job *job = cluster_live_job(controller->cluster, command->job, command->attempt);
    Link *link = command->node ? g_hash_table_lookup(controller->links, command->node) : NULL;

    if (command->kind == COMMAND_FORGET && link)
        link_send(link, want_message(command->job, command->attempt, DESIRED_FORGET));
    else if (command->kind == COMMAND_TELL && link && job)
        courier_tell(courier_of(controller, job), link);
    else if (command->kind == COMMAND_OPEN && job)
        courier_open(courier_of(controller, job));
    else if (command->kind == COMMAND_CLOSE && job)
        courier_close(courier_of(controller, job));
}

static void act(Controller *controller, const Changes *changes)
{
    couriers_retire(controller);
    FOR_EACH (Command, command, changes->commands)
        carry_out(controller, command);
    FOR_EACH (Node, node, changes->removed_nodes)
        g_hash_table_remove(controller->links, node->name);
    FOR_EACH (Job, job, changes->removed_jobs) {
        g_autofree char *folder = home_job(controller->home, job->id);

        remove_in_background(folder);
    }
    clients_update(controller);
}

static bool is_local_command(const Cluster *cluster, const Job *job)
{
    FOR_EACH (Member, member, job->members)
        if (cluster_node(cluster, member->node)->spec->ssh.host)
            return false;
    return !job_is_engine(job);
}

/* A power cut also ends the ranks on this machine, so how far their attempt had come need not outlast one. */
static bool is_only_local_progress(const Cluster *cluster, const Changes *changes)
{
    FOR_EACH (Job, job, changes->jobs)
        if (job->stage <= STAGE_OPENING || !is_local_command(cluster, job))
            return false;
    return !changes->from_user && !changes->nodes->len && !changes->removed_nodes->len && !changes->removed_jobs->len;
}

static bool save(Controller *controller, const Changes *changes)
{
    Durability durability = is_only_local_progress(controller->cluster, changes) ? OUTLASTS_CRASH : OUTLASTS_POWER_CUT;

    if (store_save(controller->store, changes, durability, NULL))
        return true;
    release_reserve(controller->home);
    return store_save(controller->store, changes, durability, &controller->fatal);
}

bool controller_commit(Controller *controller)
{
    g_clear_handle_id(&controller->commit_source, g_source_remove);
    if (controller->fatal)
        return false;
    core_settle(controller_cluster(controller));

    g_autoptr(Changes) changes = cluster_take_changes(controller->cluster);
    if (!save(controller, changes)) {
        g_main_loop_quit(controller->loop);
        return false;
    }
    act(controller, changes);
    return true;
}

static gboolean commit_now(void *data)
{
    Controller *controller = data;

    controller->commit_source = 0;
    controller_commit(controller);
    return G_SOURCE_REMOVE;
}

void controller_commit_soon(Controller *controller)
{
    controller->commit_source =
        controller->commit_source ?: g_idle_add_full(G_PRIORITY_DEFAULT, commit_now, controller, NULL);
}

static gboolean tick(void *data)
{
    Controller *controller = data;

    FOR_EACH (Node, node, controller_cluster(controller)->nodes)
        link_tick(link_of(controller, node));
    controller_commit(controller);
    return G_SOURCE_CONTINUE;
}

static gboolean tidy(void *controller)
{
    tidy_home(controller);
    keep_reserve(((Controller *)controller)->home);
    return G_SOURCE_CONTINUE;
}

static gboolean stop(void *loop)
{
    g_main_loop_quit(loop);
    return G_SOURCE_CONTINUE;
}

/* The lock is held until the process ends, as its threads may write in output folders until then. */
static bool become_the_controller(const char *home, GError **error)
{
    g_autofree char *path = g_build_filename(home, "lock", NULL);
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    return errno == EWOULDBLOCK ? fail(error, SPIN_ERROR_UNREACHABLE, "a controller already serves %s", home)
                                : fail_errno(error, "cannot lock %s", path);
}

static Store *open_store(const char *home, GError **error)
{
    g_autofree char *path = g_build_filename(home, CONTROLLER_DATABASE, NULL);
    Store *store = store_open(path, NULL);

    if (!store)
        release_reserve(home);
    return store ?: store_open(path, error);
}

bool controller_run(const char *home, GError **error)
{
    /* Static, since threads may still refer to it while the process ends. */
    static Controller controller;

    int listener;

    controller = (Controller){
        .home = g_strdup(home),
        .blob_folder = home_blobs(home),
        .agent_path = sibling_program("spin-agent"),
        .ssh_agent = g_strdup(g_getenv("SSH_AUTH_SOCK")),
        .links = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)link_free),
        .couriers = g_hash_table_new(g_int64_hash, g_int64_equal),
        .clients = g_ptr_array_new(),
        .loop = g_main_loop_new(NULL, false),
    };
    signal(SIGPIPE, SIG_IGN);
    if (!become_the_controller(home, error) || !(controller.store = open_store(home, error)) ||
        !(controller.cluster = store_load(controller.store, error)) ||
        (listener = unix_listen(home, CONTROLLER_SOCKET, error)) < 0)
        return false;

    clients_listen(&controller, listener);
    g_unix_signal_add(SIGTERM, stop, controller.loop);
    g_unix_signal_add(SIGINT, stop, controller.loop);
    g_timeout_add(TICK_MS, tick, &controller);
    g_timeout_add_seconds(TIDY_SECONDS, tidy, &controller);
    tick(&controller);
    tidy(&controller);
    if (!controller.fatal)
        g_main_loop_run(controller.loop);
    if (controller.fatal)
        g_propagate_error(error, controller.fatal);
    return !controller.fatal;
}
