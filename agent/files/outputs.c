/*
 * A command's output folder, on a node that does not see output_dir. While it runs, its changes go home in numbered
 * parcels, one at a time; when it ends, the journal lists all that home may still lack.
 */
#include <glib/gstdio.h>

#include "agent/files/output_delta.h"
#include "agent/node/gang.h"
#include "syncset/base/background.h"

enum {
    LOOK_MS = 1000,
    /* However many files there are, looking and copying take at most one part in this many of the time. */
    REST_PER_WORK = 10,
    LONGEST_REST_MS = 10000,
    RETRY_MS = 30000,
    /* Files' times move in ticks of up to 10 ms, so a file this fresh can change again without a sign. */
    CLOCK_TICK_US = 20000,
};

struct Outputs {
    char *folder;
    json_t *at_home;    /* as Packing has it */
    int64_t parcels;    /* made so far */
    json_t *in_transit; /* the last one's files, until the controller answers */
    guint timer;
    bool warned;

    /* The thread's, while `is_packing`. */
    bool is_packing;
    atomic_bool cancelled;
    Packer packer;
    GArray *supervisors;
    json_t *packed;
    int64_t began_at_us; /* real time, as files have it */
};

Outputs *outputs_new(const Gang *gang)
{
    Outputs *outputs = g_new0(Outputs, 1);
    json_t *restore = json_object_get(gang->launch, "restore");

    outputs->folder = gang_path(gang, "output");
    outputs->at_home = json_is_object(restore) ? json_deep_copy(restore) : json_object();
    outputs->supervisors = g_array_new(false, false, sizeof(pid_t));
    return outputs;
}

void outputs_free(Outputs *outputs)
{
    packer_clear(&outputs->packer);
    g_array_unref(outputs->supervisors);
    json_decref(outputs->in_transit);
    json_decref(outputs->at_home);
    g_free(outputs->folder);
    g_free(outputs);
}

static char *parcel_path(const Gang *gang, int64_t number)
{
    return g_strdup_printf("%s/" OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT, gang->folder, number);
}

void outputs_note_parcel(Gang *gang, json_t *files)
{
    const char *name;
    json_t *entry;

    json_object_foreach (files, name, entry)
        json_object_set_new(gang->outputs->at_home, name, json_object());
}

static bool pack(void *data, GError **error)
{
    const Gang *gang = data;
    Outputs *outputs = gang->outputs;
    g_autofree char *parcel = parcel_path(gang, outputs->parcels + 1);

    outputs->began_at_us = g_get_real_time();
    outputs->packed = parcel_pack(&outputs->packer,
                                  &(Packing){outputs->folder, parcel, outputs->at_home, outputs->supervisors,
                                             &outputs->cancelled, g_get_monotonic_time()},
                                  error);
    if (!json_object_size(outputs->packed))
        remove_tree(parcel, NULL);
    return outputs->packed;
}

static void look_later(Gang *gang, int64_t ms);

static void on_packed(void *data, const GError *error)
{
    Gang *gang = data;
    Outputs *outputs = gang->outputs;
    g_autoptr(json_t) files = g_steal_pointer(&outputs->packed);
    int64_t work_ms = (g_get_real_time() - outputs->began_at_us) / 1000;

    outputs->is_packing = false;
    if (outputs->cancelled) {
        gang_advance(gang);
        return;
    }
    /* Errors of other domains are of folders that the command removed as they were read. */
    if (error && error->domain == SPIN_ERROR) {
        if (!outputs->warned)
            gang_journal(gang, json_pack("{s:s, s:o}", "type", "parcel", "error", json_text(error->message)));
        outputs->warned = true;
        look_later(gang, RETRY_MS);
    } else if (json_object_size(files)) {
        outputs_note_parcel(gang, files);
        outputs->in_transit = json_incref(files);
        gang_journal(gang, json_pack("{s:s, s:I, s:O}", "type", "parcel", "number", (json_int_t)++outputs->parcels,
                                     "files", files));
    } else {
        look_later(gang, CLAMP(REST_PER_WORK * work_ms, LOOK_MS, LONGEST_REST_MS));
    }
}

static gboolean look_now(void *data)
{
    Gang *gang = data;
    Outputs *outputs = gang->outputs;

    outputs->timer = 0;
    outputs->is_packing = true;
    g_array_set_size(outputs->supervisors, 0);
    for (int i = 0; i < gang->n_ranks; i++)
        if (gang->ranks[i].supervisor)
            g_array_append_val(outputs->supervisors, gang->ranks[i].supervisor);
    run_in_background(pack, on_packed, gang);
    return G_SOURCE_REMOVE;
}

static void look_later(Gang *gang, int64_t ms)
{
    gang->outputs->timer = g_timeout_add(ms, look_now, gang);
}

void outputs_start(Gang *gang)
{
    if (!g_file_test(gang->outputs->folder, G_FILE_TEST_IS_DIR))
        return;
    folder_identify(gang->outputs->folder, gang->outputs->at_home);
    look_later(gang, LOOK_MS);
}

void outputs_stop(Gang *gang)
{
    g_clear_handle_id(&gang->outputs->timer, g_source_remove);
    g_clear_pointer(&gang->outputs->in_transit, json_decref);
    gang->outputs->cancelled = true;
}

bool outputs_are_in_use(const Gang *gang)
{
    return gang->outputs->is_packing;
}

int64_t outputs_parcel_in_transit(const Gang *gang)
{
    return gang->outputs->in_transit ? gang->outputs->parcels : 0;
}

void outputs_release(Gang *gang, int64_t number, bool delivered)
{
    Outputs *outputs = gang->outputs;
    const char *name;
    json_t *entry;

    if (number != outputs_parcel_in_transit(gang) || number == 0)
        return;

    g_autoptr(json_t) files = g_steal_pointer(&outputs->in_transit);
    g_autofree char *parcel = parcel_path(gang, number);
    json_object_foreach (delivered ? files : NULL, name, entry) {
        if (json_get_bool(entry, "deleted"))
            json_object_del(outputs->at_home, name);
        else if (llabs(outputs->began_at_us - json_get_int(entry, "modified_us")) > CLOCK_TICK_US)
            json_object_set(outputs->at_home, name, entry);
        else
            json_object_set(json_object_get(outputs->at_home, name), "modified_us",
                            json_object_get(entry, "modified_us"));
    }
    remove_in_background(parcel);
    look_later(gang, delivered ? LOOK_MS : RETRY_MS);
}

char *outputs_keep(const Gang *gang)
{
    char *kept = g_strconcat(gang->agent->folder, "/output-of-", gang->key, NULL);

    g_rename(gang->outputs->folder, kept);
    return kept;
}

void outputs_journal(Gang *gang)
{
    g_autoptr(GError) error = NULL;

    if (!g_file_test(gang->outputs->folder, G_FILE_TEST_IS_DIR))
        return;

    json_t *changes = folder_changes(gang->outputs->folder, gang->outputs->at_home, &error);
    if (changes) {
        gang_journal(gang, json_pack("{s:s, s:o}", "type", "outputs", "files", changes));
        return;
    }

    g_autofree char *kept = outputs_keep(gang);
    g_autofree char *message = g_strdup_printf("%s; it stays there in %s", error->message, kept);
    gang_journal(gang, json_pack("{s:s, s:{}, s:o}", "type", "outputs", "files", "error", json_text(message)));
}
