#include "scheduler/housekeeping.h"

#include <glib/gstdio.h>

#include "syncset/base/background.h"
#include "syncset/base/file_set.h"
#include "syncset/base/files.h"
#include "syncset/base/units.h"
#include "syncset/protocol/home.h"

/* A snapshot that no job names may be one that an `apply` is about to name, or will again soon. */
enum {
    UNUSED_SECONDS = 2 * 86400
};

static void note_inputs(GHashTable *needed, const Plan *plan)
{
    FOR_FILES (file, plan ? plan->inputs : NULL)
        if (file.checksum)
            g_hash_table_add(needed, (char *)file.checksum);
}

static void tidy_blobs(const char *folder, GHashTable *needed, int64_t now_seconds)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        GStatBuf status;

        if (g_hash_table_contains(needed, name) || g_lstat(path, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode))
            tidy_blobs(path, needed, now_seconds);
        else if (now_seconds - status.st_mtime > UNUSED_SECONDS)
            remove_in_background(path);
    }
}

void tidy_home(const char *home, const Cluster *cluster)
{
    g_autoptr(GHashTable) needed = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GList) jobs = g_hash_table_get_values(cluster->jobs_by_id);
    g_autofree char *blobs = home_blobs(home), *logs_path = g_build_filename(home, "jobs", NULL);
    g_autoptr(GDir) logs = g_dir_open(logs_path, 0, NULL);

    for (GList *item = jobs; item; item = item->next) {
        note_inputs(needed, ((Job *)item->data)->now.plan);
        note_inputs(needed, ((Job *)item->data)->next.plan);
    }
    tidy_blobs(blobs, needed, cluster->now_ms / 1000);
    for (const char *name; logs && (name = g_dir_read_name(logs));) {
        g_autofree char *path = g_build_filename(logs_path, name, NULL);
        int64_t id;

        if (parse_count(name, cluster->last_job_id, &id) && !cluster_job_by_id(cluster, id))
            remove_in_background(path);
    }
}
