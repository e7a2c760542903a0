#include "agent/files/outputs.h"

#include <glib/gstdio.h>

#include "agent/files/output_delta.h"
#include "syncset/base/background.h"
#include "syncset/base/file_set.h"

/* Files' times move in ticks of up to 10 ms, so a file this fresh can change again without a sign. */
#define CLOCK_TICK_US 20000

struct Outputs {
    const GangFolder *gang;
    char *folder, *kept_folder;
    json_t *delivered;  /* It is as in a DeltaRequest. */
    json_t *in_transit; /* These are the last delta's files. */
    DeltaHistory history;
    int64_t packed_at_us; /* It is real time, as files have it. */
    atomic_bool is_stopped;
};

Outputs *outputs_new(const GangFolder *folder)
{
    Outputs *outputs = g_new0(Outputs, 1);
    g_autofree char *key = gang_key(folder->launch->job, folder->launch->attempt);

    outputs->gang = folder;
    outputs->folder = gang_folder_path(folder, "output");
    outputs->kept_folder = g_strconcat(folder->agent_folder, "/output-of-", key, NULL);
    outputs->delivered = json_deep_copy(folder->launch->restore) ?: json_object();
    return outputs;
}

void outputs_free(Outputs *outputs)
{
    delta_history_clear(&outputs->history);
    json_decref(outputs->in_transit);
    json_decref(outputs->delivered);
    g_free(outputs->kept_folder);
    g_free(outputs->folder);
    g_free(outputs);
}

static char *delta_path(const Outputs *outputs, int64_t number)
{
    return g_strdup_printf("%s/" OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT, outputs->gang->path, number);
}

void outputs_note_restored(Outputs *outputs)
{
    folder_identify(outputs->folder, outputs->delivered);
}

bool outputs_restore(Outputs *outputs, GError **error)
{
    outputs_note_restored(outputs);
    return true;
}

char *outputs_find_file(const Outputs *outputs, const char *name)
{
    return gang_folder_path(outputs->gang, name);
}

json_t *outputs_pack(Outputs *outputs, int64_t number, const GArray *supervisors, GError **error)
{
    g_autofree char *delta = delta_path(outputs, number);
    DeltaRequest request = {outputs->folder,       delta, outputs->delivered, supervisors, &outputs->is_stopped,
                            g_get_monotonic_time()};
    g_autoptr(GError) cause = NULL;

    if (outputs->gang->shared)
        return NULL;
    outputs->packed_at_us = g_get_real_time();

    json_t *files = output_delta_pack(&outputs->history, &request, &cause);
    if (!json_object_size(files))
        remove_tree(delta, NULL);
    /* Errors of other domains are about folders that the command removed while they were being read. */
    if (cause && cause->domain == SPIN_ERROR)
        g_propagate_error(error, g_steal_pointer(&cause));
    return files;
}

json_t *outputs_list(const Outputs *outputs, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (!g_file_test(outputs->folder, G_FILE_TEST_IS_DIR))
        return NULL;

    json_t *changes = folder_changes(outputs->folder, outputs->delivered, &cause);
    if (!changes) {
        outputs_keep(outputs);
        fail(error, SPIN_ERROR_INPUT, "%s; it stays there in %s", cause->message, outputs->kept_folder);
    }
    return changes;
}

void outputs_keep(const Outputs *outputs)
{
    g_rename(outputs->folder, outputs->kept_folder);
}

void outputs_note_delta(Outputs *outputs, json_t *files)
{
    if (outputs->is_stopped)
        return;
    json_decref(outputs->in_transit);
    outputs->in_transit = json_incref(files);
    FOR_FILES (file, files)
        json_object_set_new(outputs->delivered, file.name, json_object());
}

void outputs_settle_delta(Outputs *outputs, int64_t number, bool delivered)
{
    g_autoptr(json_t) files = g_steal_pointer(&outputs->in_transit);
    g_autofree char *delta = delta_path(outputs, number);

    FOR_FILES (file, delivered ? files : NULL) {
        if (file.deleted)
            json_object_del(outputs->delivered, file.name);
        else if (llabs(outputs->packed_at_us - file.modified_us) > CLOCK_TICK_US)
            json_object_set(outputs->delivered, file.name, file.json);
        else /* With only its time, it counts as changed at the next look. */
            json_object_set_new(outputs->delivered, file.name,
                                json_pack("{s:I}", "modified_us", (json_int_t)file.modified_us));
    }
    remove_in_background(delta);
}

void outputs_stop(Outputs *outputs)
{
    outputs->is_stopped = true;
}
