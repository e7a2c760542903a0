/*
 * What a command changes in SPIN_OUTPUT_DIR on nodes that do not see output_dir: parcels while it runs, and the rest
 * when the attempt ends. A parcel is only a head start, since the rest covers any that was not delivered.
 */
#include "scheduler/sync/attempt_sync.h"
#include "syncset/base/background.h"

enum {
    FILES_AT_ONCE = 16
};

/* The folder on the node that holds what is now to come from it. */
static char *source_name(const Sender *sender)
{
    return sender->parcel
               ? g_strdup_printf(OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT, json_get_int(sender->parcel, "number"))
               : g_strdup("output");
}

static char *staged_path(const Courier *courier, const Sender *sender)
{
    g_autofree char *source = source_name(sender);

    return g_strconcat(courier->folder.staging, "/", source, "-from-", sender->member->node, NULL);
}

static Merge merge_of(const Courier *courier)
{
    return (Merge){courier->folder.spec->output_dir, courier->folder.restore, courier->writers,
                   (int)courier->senders->len};
}

static Whereabouts fetch(Courier *courier, Sender *sender, json_t *files)
{
    g_autofree char *source = source_name(sender), *staged = staged_path(courier, sender);
    const char *name;
    json_t *entry;
    void *next;
    int coming = 0;

    sender->wanted = sender->wanted ?: json_copy(files);
    json_object_foreach_safe (sender->wanted, next, name, entry) {
        g_autofree char *there = g_build_filename(source, name, NULL), *here = g_build_filename(staged, name, NULL);
        Whereabouts file = !path_stays_inside(name) ? FILE_LOST
                           : !json_object_get(entry, "bytes")
                               ? FILE_HERE
                               : courier_fetch(courier, sender, there, here, json_get_int(entry, "bytes"), false);

        if (file == FILE_HERE)
            json_object_del(sender->wanted, name);
        else if (file == FILE_LOST || ++coming == FILES_AT_ONCE)
            return file;
    }
    return coming ? FILE_COMING : FILE_HERE;
}

static void warn(Courier *courier, const Sender *sender, const char *cause)
{
    g_autofree char *message =
        g_strdup_printf("what it writes on node %s is not coming home as it runs: %s", sender->member->node, cause);

    if (g_strcmp0(courier_job(courier)->warning, message) == 0)
        return;
    core_warn(controller_cluster(courier->controller), courier_job(courier), message);
    controller_commit_soon(courier->controller);
}

static void drop_parcel(Courier *courier, Sender *sender)
{
    if (!sender->parcel)
        return;

    g_autofree char *source = source_name(sender), *staged = staged_path(courier, sender);
    courier_drop_fetches(courier, sender, source, staged);
    remove_tree(staged, NULL);
    g_clear_pointer(&sender->parcel, json_decref);
    g_clear_pointer(&sender->wanted, json_decref);
}

static void release(const Courier *courier, const Sender *sender)
{
    Transfers *link = courier_link(courier, sender);

    if (link)
        courier_send(courier, sender->member->node, courier_message(courier, "release",
                                        json_pack("{s:I, s:b}", "parcel", (json_int_t)sender->answered, "delivered",
                                                  sender->delivered)));
}

static void answer(Courier *courier, Sender *sender, const GError *error)
{
    if (error && sender->member->state != GANG_MISSING)
        warn(courier, sender, error->message);
    sender->answered = json_get_int(sender->parcel, "number");
    sender->delivered = !error;
    release(courier, sender);
    drop_parcel(courier, sender);
}

void outputs_take_status(Courier *courier, Sender *sender, const json_t *status)
{
    sender->shared = json_get_bool(status, "shared");
    sender->in_transit = json_get_int(status, "parcel");
    if (sender->in_transit && sender->in_transit == sender->answered)
        release(courier, sender);
}

typedef struct {
    Courier *courier;
    int writer;
} Delivery;

static bool merge_from(const Courier *courier, int writer, GError **error)
{
    const Sender *sender = courier->senders->pdata[writer];
    g_autofree char *staged = staged_path(courier, sender);
    Merge merge = merge_of(courier);

    return merge_files(&merge, writer, json_object_get(sender->parcel ?: sender->outputs, "files"), staged, error);
}

static bool deliver(void *data, GError **error)
{
    const Delivery *delivery = data;

    return merge_from(delivery->courier, delivery->writer, error);
}

static void on_delivered(void *data, const GError *error)
{
    g_autofree Delivery *delivery = data;
    Courier *courier = delivery->courier;

    courier->busy = false;
    answer(courier, courier->senders->pdata[delivery->writer], error);
    courier_advance(courier);
}

/* Only while no thread is merging. */
static void take_in(Courier *courier, Sender *sender, Writer *writer)
{
    for (size_t i = 0; i < json_array_size(sender->announced) && !sender->outputs; i++) {
        json_t *entry = json_array_get(sender->announced, i);
        bool is_parcel = g_str_equal(json_get_string(entry, "type"), "parcel");

        drop_parcel(courier, sender);
        if (is_parcel && json_get_string(entry, "error")) {
            warn(courier, sender, json_get_string(entry, "error"));
        } else {
            *(is_parcel ? &sender->parcel : &sender->outputs) = json_incref(entry);
            writer_announce(writer, courier->folder.spec->output_dir, json_object_get(entry, "files"));
        }
    }
    json_array_clear(sender->announced);
    writer->writes_at_home |= sender->shared;
}

static void advance_parcel(Courier *courier, int writer)
{
    Sender *sender = courier->senders->pdata[writer];

    /* After a restart, the journal's last parcel may be long delivered. */
    if (!sender->parcel || sender->in_transit != json_get_int(sender->parcel, "number"))
        return;

    Whereabouts files = fetch(courier, sender, json_object_get(sender->parcel, "files"));
    if (files == FILE_LOST) {
        g_autoptr(GError) cause =
            g_steal_pointer(&courier->last_error) ?: g_error_new(SPIN_ERROR, SPIN_ERROR_SYSTEM, "a file is lost");

        answer(courier, sender, cause);
    } else if (files == FILE_HERE && !courier->busy) {
        courier->busy = true;
        run_in_background(deliver, on_delivered, g_memdup2(&(Delivery){courier, writer}, sizeof(Delivery)));
    }
}

static bool fetch_the_rest(Courier *courier, int writer)
{
    Sender *sender = courier->senders->pdata[writer];
    json_t *files = json_object_get(sender->outputs, "files");
    Merge merge = merge_of(courier);

    if (!files)
        return false;
    if (!sender->wanted && !json_object_get(sender->outputs, "error"))
        merge_reclaim(&merge, writer, files);
    return fetch(courier, sender, files) == FILE_COMING;
}

bool outputs_advance(Courier *courier, bool all_is_told)
{
    Sender **senders = (Sender **)courier->senders->pdata;
    int count = (int)courier->senders->len;
    bool more = false;

    for (int i = 0; i < count; i++)
        take_in(courier, senders[i], &courier->writers[i]);
    /* Who wins a clash is known only once every lower rank's node has reported. */
    for (int i = 0; i < count && (senders[i]->files || senders[i]->member->state == GANG_MISSING); i++)
        advance_parcel(courier, i);
    for (int i = 0; i < count && all_is_told && !courier->busy; i++)
        more |= fetch_the_rest(courier, i);
    return more || courier->busy;
}

bool outputs_merge(const Courier *courier, GError **error)
{
    for (int i = 0; i < (int)courier->senders->len; i++) {
        const Sender *sender = courier->senders->pdata[i];

        if (sender->outputs && !json_object_size(sender->wanted) && !merge_from(courier, i, error))
            return false;
    }
    return true;
}

bool outputs_check(const Courier *courier, bool finished, GError **error)
{
    FOR_EACH (Sender, sender, courier->senders) {
        const char *refusal = json_get_string(sender->outputs, "error");
        bool is_lost = sender->member->state == GANG_MISSING;

        if (refusal)
            return fail(error, SPIN_ERROR_INPUT, "what it wrote on node %s cannot come home: %s", sender->member->node,
                        refusal);
        if ((finished && !sender->ended) ||
            ((finished || !is_lost) && sender->outputs && json_object_size(sender->wanted)))
            return fail(error, SPIN_ERROR_SYSTEM, "what it wrote on node %s did not come home", sender->member->node);
    }
    return true;
}

void outputs_leave_on_nodes(const Courier *courier, GError **shortfall)
{
    FOR_EACH (Sender, sender, courier->senders) {
        Transfers *link = courier_link(courier, sender);

        if (!json_object_size(json_object_get(sender->outputs, "files")) || !link)
            continue;
        courier_send(courier, sender->member->node, courier_message(courier, "keep", NULL));

        /* Another attempt would start from older output, as if this one had written nothing. */
        g_autoptr(GError) cause = g_steal_pointer(shortfall);
        fail(shortfall, SPIN_ERROR_INPUT, "%s; node %s keeps its copy as output-of-%s under its work_dir",
             cause->message, sender->member->node, courier->key);
    }
}
