/* A gang's life on this node: created or recovered, prepared, run, ended and forgotten. */
#include "agent/node/gang.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <unistd.h>

#include "agent/files/inputs.h"
#include "agent/process/processes.h"
#include "agent/process/supervisor.h"
#include "syncset/base/background.h"

enum {
    WATCH_MS = 250
};

char *gang_path(const Gang *gang, const char *name)
{
    return g_build_filename(gang->folder, name, NULL);
}

static bool record_open(const Gang *gang, Record *record, GError **error)
{
    g_autofree char *path = gang_path(gang, record->name);

    record->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    record->bytes = MAX(file_size(path), 0);
    return record->fd >= 0 || fail_errno(error, "cannot write %s", path);
}

bool record_append(Record *record, const void *data, size_t bytes, GError **error)
{
    lseek(record->fd, record->bytes, SEEK_SET);
    if (!write_fully(record->fd, data, bytes, record->name, error))
        return false;
    record->bytes += bytes;
    return true;
}

static void record_clear(Record *record)
{
    fd_close(&record->fd);
    g_free(record->name);
}

static Gang *old_gang_new(Agent *agent, json_t *launch)
{
    const json_t *ranks = json_object_get(launch, "ranks");
    Gang *gang = g_new(Gang, 1);

    *gang = (Gang){
        .agent = agent,
        .key = gang_key(json_get_int(launch, "job"), json_get_int(launch, "attempt")),
        .launch = json_incref(launch),
        .spec = syncset_from_json(json_object_get(launch, "spec")),
        .rescuer = UNSET,
        .hung = UNSET,
        .missing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .ranks = g_new(RankProcess, json_array_size(ranks)),
        .n_ranks = (int)json_array_size(ranks),
        .journal = {g_strdup("journal"), -1},
        .spool = g_ptr_array_new_with_free_func(g_free),
    };
    gang->folder = g_build_filename(agent->folder, "gangs", gang->key, NULL);
    gang->outputs = outputs_new(gang);
    for (int i = 0; i < gang->n_ranks; i++) {
        int rank = (int)json_get_int(json_array_get(ranks, i), "rank");

        gang->ranks[i] = (RankProcess){
            gang,           rank, i, json_pack("{s:i}", "rank", rank), {g_strdup_printf("rank-%d.log", rank), -1},
            .cpu_claim = -1};
    }
    g_hash_table_insert(agent->gangs, gang->key, gang);
    return gang;
}

static void old_gang_free(Gang *gang)
{
    g_hash_table_remove(gang->agent->gangs, gang->key);
    g_clear_handle_id(&gang->report_source, g_source_remove);
    for (int i = 0; i < gang->n_ranks; i++) {
        json_decref(gang->ranks[i].status);
        record_clear(&gang->ranks[i].log);
    }
    record_clear(&gang->journal);
    outputs_free(gang->outputs);
    g_ptr_array_unref(gang->spool);
    g_hash_table_unref(gang->missing);
    syncset_free(gang->spec);
    json_decref(gang->launch);
    g_free(gang->ranks);
    g_free(gang->in_transit);
    g_free(gang->error);
    g_free(gang->folder);
    g_free(gang->key);
    g_free(gang);
}

static bool open_records(Gang *gang, GError **error)
{
    for (int i = 0; i < gang->n_ranks; i++)
        if (!record_open(gang, &gang->ranks[i].log, error))
            return false;
    return record_open(gang, &gang->journal, error);
}

static bool port_is_promised(const Agent *agent, int port)
{
    g_autoptr(GList) gangs = g_hash_table_get_values(agent->gangs);

    for (GList *item = gangs; item; item = item->next)
        if (((Gang *)item->data)->master_port == port)
            return true;
    return false;
}

static bool choose_master_port(Gang *gang, GError **error)
{
    struct sockaddr_in address;

    do {
        g_auto(Fd) probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        socklen_t size = sizeof address;

        address = (struct sockaddr_in){AF_INET};
        if (probe < 0 || bind(probe, (void *)&address, size) != 0 || getsockname(probe, (void *)&address, &size) != 0)
            return fail_errno(error, "cannot find a free port");
    } while (port_is_promised(gang->agent, ntohs(address.sin_port)));
    gang->master_port = ntohs(address.sin_port);
    return true;
}

Gang *gang_create(Agent *agent, json_t *launch)
{
    Gang *gang = old_gang_new(agent, launch);
    g_autofree char *launch_path = gang_path(gang, "launch.json");
    g_autofree char *text = json_to_line(launch);
    g_autoptr(GError) error = NULL;

    if (!make_folder(gang->folder, &error) ||
        !g_file_set_contents_full(launch_path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, &error) ||
        !open_records(gang, &error) ||
        (gang->n_ranks && gang->ranks[0].rank == 0 && !choose_master_port(gang, &error)) ||
        !inputs_survey(gang, &error))
        gang_fail(gang, error);
    return gang;
}

static void end(Gang *gang)
{
    outputs_stop(gang);
    if (gang->state == GANG_RUNNING)
        outputs_journal(gang);
    gang_journal(gang, json_pack("{s:s, s:o, s:b}", "type", "ended", "error", json_text(gang->error), "interrupted",
                                 gang->interrupted));
    gang->state = GANG_ENDED;
    g_clear_handle_id(&gang->watch_source, g_source_remove);
    cache_trim(gang->agent);
}

static void replay(Gang *gang, const json_t *entry)
{
    const char *type = json_get_string(entry, "type");
    json_t *status = json_object_get(entry, "status");

    for (int i = 0; g_strcmp0(type, "exited") == 0 && i < gang->n_ranks; i++)
        if (gang->ranks[i].rank == json_get_int(status, "rank"))
            json_object_update(gang->ranks[i].status, status);
    if (g_strcmp0(type, "running") == 0)
        gang->state = GANG_RUNNING;
    if (g_strcmp0(type, "parcel") == 0)
        outputs_note_parcel(gang, json_object_get(entry, "files"));
    if (g_strcmp0(type, "ended") == 0) {
        gang->state = GANG_ENDED;
        gang->error = g_strdup(json_get_string(entry, "error"));
        gang->interrupted = json_get_bool(entry, "interrupted");
    }
}

void gang_recover(Agent *agent, const char *key)
{
    g_autofree char *folder = g_build_filename(agent->folder, "gangs", key, NULL);
    g_autofree char *launch_path = g_build_filename(folder, "launch.json", NULL);
    g_autofree char *journal_path = g_build_filename(folder, "journal", NULL);
    g_autoptr(json_t) launch = json_read_file(launch_path, NULL);
    g_autofree char *journal = NULL;

    if (!json_get_string(launch, "token") || !g_file_get_contents(journal_path, &journal, NULL, NULL)) {
        remove_tree(folder, NULL);
        return;
    }

    Gang *gang = old_gang_new(agent, launch);
    g_autofree char *token = g_strconcat(json_get_string(launch, "token"), "/", NULL);
    const char *line = journal;
    open_records(gang, NULL);
    for (const char *line_end; (line_end = strchr(line, '\n')); line = line_end + 1) {
        g_autoptr(json_t) entry = json_loadb(line, line_end - line, 0, NULL);

        replay(gang, entry);
    }
    gang->journal.bytes = line - journal;
    if (gang->state != GANG_ENDED) {
        kill_by_token(token);
        gang->interrupted = true;
        end(gang);
    }
}

static gboolean watch_for_frozen_ranks(void *data)
{
    Gang *gang = data;

    for (RankProcess *rank = gang->ranks; rank < gang->ranks + gang->n_ranks; rank++) {
        bool frozen = rank->supervisor && process_is_frozen((pid_t)json_get_int(rank->status, "pid"));

        if (frozen != json_get_bool(rank->status, "frozen")) {
            json_object_set_new(rank->status, "frozen", json_boolean(frozen));
            gang_report_soon(gang);
        }
    }
    return G_SOURCE_CONTINUE;
}

static void start(Gang *gang)
{
    g_autoptr(GError) error = NULL;

    gang->state = GANG_RUNNING;
    gang_journal(gang, json_pack("{s:s}", "type", "running"));
    gang->watch_source = g_timeout_add(WATCH_MS, watch_for_frozen_ranks, gang);
    outputs_start(gang);
    for (int i = 0; i < gang->n_ranks && !error; i++)
        if (!rank_start(&gang->ranks[i], &error))
            gang_fail(gang, error);
}

/* Returns whether any rank is still running. */
static bool give_orders(Gang *gang)
{
    static const char orders[N_DESIRED_STATES] = {[DESIRED_STOP] = ORDER_STOP,
                                                  [DESIRED_HALT] = ORDER_HALT,
                                                  [DESIRED_LEAVE] = ORDER_LEAVE,
                                                  [DESIRED_KILL] = SUPERVISOR_KILL,
                                                  [DESIRED_FORGET] = SUPERVISOR_KILL};
    bool any = false;

    for (RankProcess *rank = gang->ranks; rank < gang->ranks + gang->n_ranks; rank++) {
        if (!rank->supervisor)
            continue;
        any = true;
        if (rank->rank == gang->hung || (gang->desired > DESIRED_STOP && json_get_bool(rank->status, "frozen")))
            rank_order(rank, SUPERVISOR_KILL);
        else
            rank_order(rank, gang->desired == DESIRED_LEAVE && rank->rank == gang->rescuer ? ORDER_RESCUE
                                                                                           : orders[gang->desired]);
    }
    return any;
}

static void note_inputs_placed(Gang *gang, const GError *error)
{
    if (error)
        gang_fail(gang, error);
    else
        gang->state = GANG_READY;
    cache_trim(gang->agent);
}

static void on_inputs_placed(void *data, const GError *error)
{
    Gang *gang = data;

    gang->busy = false;
    note_inputs_placed(gang, error);
    gang_advance(gang);
}

static bool remove_files(void *data, GError **error)
{
    return remove_tree(((Gang *)data)->folder, error);
}

static void on_files_removed(void *data, const GError *error)
{
    Gang *gang = data;
    Agent *agent = gang->agent;

    gang_report_missing(agent, json_get_int(gang->launch, "job"), json_get_int(gang->launch, "attempt"));
    old_gang_free(gang);
    agent_end_if_idle(agent);
}

void gang_advance(Gang *gang)
{
    g_autoptr(GError) error = NULL;

    if (gang->busy)
        return;
    if (gang->state == GANG_PREPARING && !gang->error && inputs_are_none(gang)) {
        inputs_place(gang, &error);
        note_inputs_placed(gang, error);
    }
    if (gang->state < GANG_RUNNING && (gang->error || gang->desired > DESIRED_RUN))
        end(gang);

    bool starts = gang->state == GANG_READY && gang->desired == DESIRED_RUN;
    if (starts)
        start(gang);
    if (gang->state == GANG_RUNNING && !give_orders(gang))
        end(gang);

    if (gang->state == GANG_PREPARING && g_hash_table_size(gang->missing) == 0) {
        gang->busy = true;
        run_in_background(inputs_place, on_inputs_placed, gang);
    } else if (gang->state == GANG_ENDED && gang->desired == DESIRED_FORGET && !outputs_are_in_use(gang)) {
        gang->busy = true;
        g_clear_handle_id(&gang->report_source, g_source_remove);
        run_in_background(remove_files, on_files_removed, gang);
    } else if (starts && gang->state == GANG_RUNNING) {
        /* Each report costs the controller a commit; the pids will follow in a moment, and perhaps the end. */
        gang_report_soon(gang);
    } else {
        gang_report(gang);
        agent_end_if_idle(gang->agent);
    }
}

void gang_take_order(Gang *gang, const json_t *message)
{
    int desired = json_get_enum(message, "want", desired_state_names);

    if (desired >= (int)gang->desired && desired < DESIRED_FORGET) {
        gang->rescuer = json_get_int(message, "rescuer");
        gang->hung = json_get_int(message, "hung");
    }
    if (desired == DESIRED_RUN && gang->state < GANG_RUNNING)
        gang->master_port = (int)json_get_int(message, "master_port");
    gang->desired = MAX(desired, (int)gang->desired);
    if (gang->state == GANG_PREPARING && gang->desired <= DESIRED_RUN && !gang->error)
        inputs_request(gang);
    gang_advance(gang);
}
