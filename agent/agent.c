#include "agent/agent.h"

#include <glib-unix.h>

#include "agent/host/inventory.h"
#include "agent/host/pinning.h"
#include "agent/node/gang.h"
#include "agent/process/fork_server.h"

static void disconnect(Agent *agent)
{
    g_clear_handle_id(&agent->heartbeat, g_source_remove);
    g_clear_pointer(&agent->transfers, transfers_free);
    g_clear_pointer(&agent->wire, wire_free);
}

void agent_end_if_idle(Agent *agent)
{
    g_autoptr(GList) gangs = g_hash_table_get_values(agent->gangs);

    for (GList *item = gangs; item; item = item->next)
        if (((Gang *)item->data)->state < GANG_ENDED || ((Gang *)item->data)->busy)
            return;
    if (!agent->wire)
        g_main_loop_quit(agent->loop);
}

static gboolean beat(void *data)
{
    Agent *agent = data;

    if (!wire_is_backed_up(agent->wire))
        wire_send(agent->wire, json_pack("{s:s}", "type", "beat"));
    return G_SOURCE_CONTINUE;
}

static void greet(Agent *agent, const json_t *hello)
{
    g_autoptr(GList) gangs = g_hash_table_get_values(agent->gangs);
    json_t *reply = take_inventory(), *held = json_array();
    cpu_set_t allowed = allowed_cpus();

    g_clear_pointer(&agent->topology, g_array_unref);
    agent->topology = topology_read("/", &allowed);
    g_clear_handle_id(&agent->heartbeat, g_source_remove);
    agent->heartbeat = g_timeout_add(CLAMP(json_get_int(hello, "heartbeat_ms"), 50, 60000), beat, agent);

    for (GList *item = gangs; item; item = item->next)
        json_array_append_new(held, gang_identity(item->data));
    json_object_update_new(reply, gpu_watch_describe(agent));
    json_object_update_new(reply, json_pack("{s:s, s:i, s:s, s:o}", "type", "hello", "protocol", PROTOCOL_VERSION,
                                            "release", SPIN_VERSION, "gangs", held));
    wire_send(agent->wire, reply);
}

static void take_gang_message(Agent *agent, const char *type, const json_t *message)
{
    int64_t job = json_get_int(message, "job"), attempt = json_get_int(message, "attempt");
    g_autofree char *key = gang_key(job, attempt);
    Gang *gang = g_hash_table_lookup(agent->gangs, key);
    json_t *launch = json_object_get(message, "launch");

    if (g_str_equal(type, "release")) {
        if (gang && json_object_get(message, "parcel"))
            outputs_release(gang, json_get_int(message, "parcel"), json_get_bool(message, "delivered"));
        else if (gang)
            spool_release(gang, json_get_string(message, "folder"));
    } else if (g_str_equal(type, "keep")) {
        if (gang)
            g_free(outputs_keep(gang));
    } else if (gang || launch) {
        gang_take_order(gang ?: gang_create(agent, launch), message);
    } else {
        gang_report_missing(agent, job, attempt);
    }
}

static void on_frame(const Frame *frame, void *data)
{
    Agent *agent = data;
    const char *type = json_get_string(frame->message, "type");

    if (g_str_equal(type, "hello"))
        greet(agent, frame->message);
    else if (g_str_equal(type, "check"))
        node_check_start(agent, frame->message);
    else if (g_strv_contains((const char *[]){"want", "release", "keep", NULL}, type))
        take_gang_message(agent, type, frame->message);
    else
        transfers_handle(agent->transfers, frame);
}

static void on_closed(const GError *cause, void *data)
{
    disconnect(data);
    agent_end_if_idle(data);
}

/* The controller reads "KEY/NAME" from a gang's folder. */
static char *find_file(const char *name, void *data)
{
    Agent *agent = data;
    g_auto(GStrv) parts = g_strsplit(name, "/", 4);
    Gang *gang = g_hash_table_lookup(agent->gangs, parts[0]);

    if (gang && g_strv_length(parts) == 4 && g_str_equal(parts[1], "spool"))
        old_spool_mark_in_transit(gang, parts[2]);
    return gang ? g_build_filename(agent->folder, "gangs", name, NULL) : NULL;
}

/* A new connection replaces the old, which may be dead without our knowing. */
static gboolean on_connection(int listener, GIOCondition condition, void *data)
{
    static const WireHandlers handlers = {on_frame, on_closed};
    Agent *agent = data;
    int fd = unix_accept(listener);

    if (fd >= 0) {
        disconnect(agent);
        agent->wire = wire_new(fd, &handlers, agent);
        agent->transfers = transfers_new(agent->wire, find_file, agent);
    }
    return G_SOURCE_CONTINUE;
}

static gboolean check_idle(void *data)
{
    agent_end_if_idle(data);
    return G_SOURCE_REMOVE;
}

void agent_serve(const char *folder, char *const *self, int listener)
{
    Fd fork_server = fork_server_open();
    Agent agent = {g_strdup(folder),
                   self,
                   g_hash_table_new(g_str_hash, g_str_equal),
                   g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                   .loop = g_main_loop_new(NULL, false),
                   .fork_server = fork_server};
    g_autofree char *gangs_path = g_build_filename(folder, "gangs", NULL);
    g_autoptr(GDir) gangs = g_dir_open(gangs_path, 0, NULL);

    for (const char *key; gangs && (key = g_dir_read_name(gangs));)
        gang_recover(&agent, key);
    cache_trim(&agent);
    g_unix_fd_add(listener, G_IO_IN, on_connection, &agent);
    /* In case whoever started us never connects. */
    g_timeout_add_seconds(30, check_idle, &agent);
    g_main_loop_run(agent.loop);
}
