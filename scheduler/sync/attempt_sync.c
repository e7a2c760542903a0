#include "scheduler/sync/attempt_sync.h"

#include <glib/gstdio.h>
#include <stdio.h>

#include "syncset/base/background.h"
#include "syncset/protocol/home.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

Job *courier_job(const Courier *courier)
{
    return cluster_live_job(courier->controller->cluster, courier->job_id, courier->attempt);
}

Transfers *courier_link(const Courier *courier, const Sender *sender)
{
    return links_transfers(courier->controller->links, sender->member->node);
}

void courier_send(const Courier *courier, const char *node, json_t *json)
{
    g_auto(ToAgent) message = {0};

    to_agent_decode(json, &message, NULL);
    links_send(courier->controller->links, node, &message);
    json_decref(json);
}

static void sender_free(void *pointer)
{
    g_autofree Sender *sender = pointer;

    g_free(sender->journal_name);
    json_decref(sender->files);
    json_decref(sender->announced);
    json_decref(sender->parcel);
    json_decref(sender->outputs);
    json_decref(sender->wanted);
}

static void fail_attempt(Courier *courier, const GError *error)
{
    core_attempt_failed(controller_cluster(courier->controller), courier_job(courier), error);
    controller_commit_soon(courier->controller);
}

static void note_trouble(Courier *courier, const GError *error)
{
    g_clear_error(&courier->last_error);
    courier->last_error = g_error_copy(error);
}

static char *restore_list_path(const Courier *courier)
{
    return g_build_filename(courier->logs, "restore.json", NULL);
}

/* For an attempt that an earlier controller opened. */
static void take_up(Courier *courier, const Job *job)
{
    g_autofree char *restore_list = restore_list_path(courier);
    g_autoptr(GError) error = NULL;
    bool has_members = false;

    FOR_EACH (Member, member, job->members)
        has_members |= member->state != GANG_MISSING;
    courier->opened = true;
    courier->folder.metrics_bytes = job->metrics_bytes;
    courier->folder.resume_path = g_strdup(job->resume_path);
    courier->folder.resume_step = job->resumed_from_step;
    courier->folder.restore = json_read_file(restore_list, NULL);
    courier->disowned = !output_dir_reclaim(&courier->folder, &error);
    if (error)
        note_trouble(courier, error);
    if (error && has_members)
        fail_attempt(courier, error);
}

Courier *courier_of(Controller *controller, const Job *job)
{
    Courier *courier = g_hash_table_lookup(controller->couriers, &job->id);
    bool remote = false;

    if (courier)
        return courier;
    courier = g_new(Courier, 1);
    *courier = (Courier){
        .controller = controller,
        .job_id = job->id,
        .attempt = job->attempt,
        .key = gang_key(job->id, job->attempt),
        .logs = home_attempt(controller->home, job->id, job->attempt),
        .on_offer = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .senders = g_ptr_array_new_with_free_func(sender_free),
        .writers = g_new0(Writer, job->members->len),
        .errands = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .saves = g_ptr_array_new_with_free_func(save_free),
    };
    FOR_EACH (Member, member, job->members) {
        Sender sender = {member, g_strconcat(member->node, ".journal", NULL), .announced = json_array()};

        courier->writers[courier->senders->len].versions = json_object();
        g_ptr_array_add(courier->senders, g_memdup2(&sender, sizeof sender));
        remote |= cluster_node(controller->cluster, member->node)->spec->ssh.host != NULL;
    }

    g_autofree char *token = g_strconcat(store_controller_id(controller->store), "-", courier->key, NULL);
    output_dir_init(&courier->folder, &job->now, token, remote);
    g_hash_table_insert(controller->couriers, &courier->job_id, courier);
    if (job->stage != STAGE_OPENING)
        take_up(courier, job);
    return courier;
}

static gboolean retire_if_over(void *key, void *value, void *unused)
{
    Courier *courier = value;

    if (courier_job(courier))
        return false;

    g_autofree char *prefix = g_strconcat(courier->key, "/", NULL);
    g_autofree char *private = g_path_get_dirname(courier->folder.staging);
    FOR_EACH (Node, node, courier->controller->cluster->nodes)
        if (links_transfers(courier->controller->links, node->name))
            transfers_cancel(links_transfers(courier->controller->links, node->name), prefix);
    /* Only now that the attempt's end is on record: until then a restarted controller needs its owner file. */
    remove_tree(courier->folder.staging, NULL);
    g_rmdir(private);

    output_dir_clear(&courier->folder);
    g_hash_table_unref(courier->on_offer);
    g_hash_table_unref(courier->errands);
    g_ptr_array_unref(courier->saves);
    for (guint i = 0; i < courier->senders->len; i++)
        json_decref(courier->writers[i].versions);
    g_free(courier->writers);
    g_ptr_array_unref(courier->senders);
    g_clear_error(&courier->last_error);
    g_free(courier->logs);
    g_free(courier->key);
    g_free(courier);
    return true;
}

void couriers_retire(Controller *controller)
{
    g_hash_table_foreach_remove(controller->couriers, retire_if_over, NULL);
}

static bool open_folder(void *data, GError **error)
{
    Courier *courier = data;
    g_autofree char *restore_list = restore_list_path(courier);

    return make_folder(courier->logs, error) && output_dir_open(&courier->folder, error) &&
           (!json_object_size(courier->folder.restore) ||
            json_write_file(restore_list, courier->folder.restore, error));
}

static void on_opened(void *data, const GError *error)
{
    Courier *courier = data;
    Cluster *cluster = controller_cluster(courier->controller);
    const OutputDir *folder = &courier->folder;

    courier->busy = false;
    FOR_EACH (char, note, folder->notes)
        core_warn(cluster, courier_job(courier), note);
    if (error)
        core_attempt_failed(cluster, courier_job(courier), error);
    else
        core_attempt_opened(
            cluster, courier_job(courier),
            &(Opening){folder->resume_path, folder->resume_step, folder->latest_step, folder->metrics_bytes});
    controller_commit_soon(courier->controller);
    courier_advance(courier);
}

void courier_open(Courier *courier)
{
    if (courier->opened)
        return;
    courier->opened = courier->busy = true;
    run_in_background(open_folder, on_opened, courier);
}

/* Who waits for a fetch. It is freed with the courier, since fetches can end without a call. */
typedef struct {
    Courier *courier;
    bool failed;
} Errand;

static void on_fetched(const char *name, const GError *error, void *owner)
{
    Errand *errand = owner;

    if (error) {
        errand->failed = true;
        note_trouble(errand->courier, error);
    }
    courier_advance(errand->courier);
}

Whereabouts courier_fetch(Courier *courier, const Sender *sender, const char *name, const char *path, int64_t bytes,
                          bool urgent)
{
    Transfers *link = courier_link(courier, sender);
    Errand *errand = g_hash_table_lookup(courier->errands, path);

    if (errand && errand->failed)
        return FILE_LOST;
    if (file_size(path) >= bytes)
        return FILE_HERE;
    if (sender->member->state == GANG_MISSING)
        return FILE_LOST;
    if (!errand) {
        errand = g_memdup2(&(Errand){courier}, sizeof *errand);
        g_hash_table_insert(courier->errands, g_strdup(path), errand);
    }

    g_autofree char *full_name = g_build_filename(courier->key, name, NULL);
    if (link)
        transfers_fetch(link, &(Fetch){full_name, path, bytes, urgent, on_fetched, errand});
    return FILE_COMING;
}

static gboolean is_within(void *path, void *errand, void *folder)
{
    return path_is_within(path, folder);
}

void courier_drop_fetches(Courier *courier, const Sender *sender, const char *name, const char *path)
{
    Transfers *link = courier_link(courier, sender);
    g_autofree char *prefix = g_build_filename(courier->key, name, "/", NULL);

    if (link)
        transfers_cancel(link, prefix);
    g_hash_table_foreach_remove(courier->errands, is_within, (char *)path);
}

static void warn(Courier *courier, const GError *error)
{
    if (g_strcmp0(courier_job(courier)->warning, error->message) == 0)
        return;
    core_warn(controller_cluster(courier->controller), courier_job(courier), error->message);
    controller_commit_soon(courier->controller);
}

static void write_metric(Courier *courier, const json_t *record)
{
    g_autoptr(GError) error = NULL;

    if (!output_dir_add_metric(&courier->folder, record, &error))
        warn(courier, error);
    courier->mirroring = courier->folder.board.is_behind;
}

static bool mirror(void *data, GError **error)
{
    return tensorboard_catch_up(&((Courier *)data)->folder.board, error);
}

static void on_mirrored(void *data, const GError *error)
{
    Courier *courier = data;

    courier->busy = courier->mirroring = false;
    if (error)
        warn(courier, error);
    courier_advance(courier);
}

static void read_journal(Courier *courier, Sender *sender)
{
    g_autofree char *path = g_build_filename(courier->logs, sender->journal_name, NULL);
    g_autoptr(FILE) file = file_size(path) > sender->journal_read ? fopen(path, "re") : NULL;
    g_autofree char *line = NULL;
    size_t room = 0;

    if (!file || fseeko(file, sender->journal_read, SEEK_SET) != 0)
        return;
    for (ssize_t bytes; !courier->mirroring && (bytes = getline(&line, &room, file)) > 0 && line[bytes - 1] == '\n';
         sender->journal_read += bytes) {
        g_autoptr(json_t) entry = json_loadb(line, bytes, 0, NULL);
        const char *type = courier->disowned ? "" : json_get_string(entry, "type") ?: "";

        if (g_str_equal(type, "metric") && json_is_object(json_object_get(entry, "record")))
            write_metric(courier, json_object_get(entry, "record"));
        else if (g_str_equal(type, "saved") && courier->folder.spec->train)
            saves_take_report(courier, sender, entry);
        else if (g_str_equal(type, "parcel") || g_str_equal(type, "outputs"))
            json_array_append(sender->announced, entry);
    }
}

/* Returns whether more of its logs and journal may come. */
static bool follow(Courier *courier, Sender *sender)
{
    bool more = !sender->ended && sender->member->state != GANG_MISSING;
    const char *name;
    json_t *size;

    json_object_foreach (sender->files, name, size) {
        bool is_journal = g_str_equal(name, "journal");
        g_autofree char *path = g_build_filename(courier->logs, is_journal ? sender->journal_name : name, NULL);

        if (!name_is_valid(name) || json_integer_value(size) == 0)
            continue;

        Whereabouts file = courier_fetch(courier, sender, name, path, json_integer_value(size), true);
        if (file == FILE_LOST && is_journal && sender->member->state != GANG_MISSING)
            fail_attempt(courier, courier->last_error);
        more |= file == FILE_COMING;
    }
    read_journal(courier, sender);
    return more;
}

static bool finish(void *data, GError **error)
{
    Courier *courier = data;

    return courier->folder.spec->train ? output_dir_export(&courier->folder, error) : outputs_merge(courier, error);
}

static void on_finished(void *data, const GError *error)
{
    Courier *courier = data;
    Job *job = courier_job(courier);
    g_autoptr(GError) shortfall = error ? g_error_copy(error) : NULL;
    bool finished = job_all_ranks_finished(job);

    if (!shortfall && !courier->folder.spec->train)
        outputs_check(courier, finished, &shortfall);
    if (!shortfall && finished && courier->disowned)
        fail(&shortfall, SPIN_ERROR_SYSTEM, "the results were not taken");
    if (shortfall && courier->last_error)
        g_prefix_error(&shortfall, "%s; ", courier->last_error->message);
    if (shortfall)
        outputs_leave_on_nodes(courier, &shortfall);
    courier->busy = false;
    courier->closed = true;
    core_attempt_closed(controller_cluster(courier->controller), job, shortfall);
    controller_commit_soon(courier->controller);
}

void courier_advance(Courier *courier)
{
    bool more = false;

    if (courier->closed)
        return;
    FOR_EACH (Sender, sender, courier->senders)
        more |= follow(courier, sender);
    if (courier->mirroring && !courier->busy) {
        courier->busy = true;
        run_in_background(mirror, on_mirrored, courier);
    }
    if (courier->busy || saves_advance(courier) || outputs_advance(courier, courier->closing && !more) || more ||
        !courier->closing)
        return;

    bool has_results =
        courier->folder.spec->train ? job_all_ranks_finished(courier_job(courier)) : courier->folder.remote;
    if (has_results && !courier->disowned) {
        courier->busy = true;
        run_in_background(finish, on_finished, courier);
    } else {
        on_finished(courier, NULL);
    }
}

void courier_close(Courier *courier)
{
    courier->closing = true;
    courier_advance(courier);
}

void couriers_take_status(const char *node, const GangReport *report, void *data)
{
    Controller *controller = data;
    g_autoptr(json_t) status = gang_report_encode(report);
    const Job *job =
        cluster_live_job(controller->cluster, json_get_int(status, "job"), json_get_int(status, "attempt"));
    Courier *courier = job ? courier_of(controller, job) : NULL;

    if (!courier)
        return;
    FOR_EACH (Sender, sender, courier->senders) {
        if (!g_str_equal(sender->member->node, node) || sender->member->state == GANG_MISSING)
            continue;
        json_decref(sender->files);
        sender->files = json_incref(json_object_get(status, "files"));
        sender->ended = json_get_enum(status, "state", gang_state_names) == GANG_ENDED;
        outputs_take_status(courier, sender, status);
    }
    courier_advance(courier);
}
