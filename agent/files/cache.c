/* Keeping the stores of inputs within their bounds. */
#include <glib/gstdio.h>

#include "agent/node/gang.h"
#include "syncset/base/file_set.h"

#define CACHE_BYTES (INT64_C(32) << 30)
#define CACHE_SECONDS (14 * 86400)
/* The cache may hold many files, and jobs may be short. It is looked at sooner whenever it has grown. */
#define TRIM_GAP_US (INT64_C(3600) * G_USEC_PER_SEC)

typedef struct {
    char *path;
    int64_t bytes, used_at;
} Cached;

static bool list_cached(const char *path, const char *name, const struct stat *status, void *files, GError **error)
{
    Cached file = {g_strdup(path), status->st_size, status->st_mtime};

    g_array_append_val((GArray *)files, file);
    return true;
}

static int newest_first(const void *a, const void *b)
{
    int64_t first = ((const Cached *)a)->used_at, second = ((const Cached *)b)->used_at;

    return (first < second) - (first > second);
}

void cache_trim(Agent *agent)
{
    g_autoptr(GList) gangs = g_hash_table_get_values(agent->gangs);
    g_autofree char *passing = g_build_filename(agent->folder, "passing", NULL);
    g_autofree char *cache = g_build_filename(agent->folder, "cache", NULL);
    int64_t now = g_get_real_time() / G_USEC_PER_SEC, total = 0;

    for (GList *item = gangs; item; item = item->next)
        if (((Gang *)item->data)->state == GANG_PREPARING)
            return;
    if (g_hash_table_size(agent->arriving))
        return;
    if (agent->transfers)
        transfers_cancel(agent->transfers, "");
    remove_tree(passing, NULL);
    if (g_get_monotonic_time() < agent->next_trim_us)
        return;
    agent->next_trim_us = g_get_monotonic_time() + TRIM_GAP_US;

    g_autoptr(GArray) files = g_array_new(false, false, sizeof(Cached));
    walk_files(cache, "", &(Walk){list_cached, files}, NULL);
    g_array_sort(files, newest_first);
    for (guint i = 0; i < files->len; i++) {
        const Cached *file = &g_array_index(files, Cached, i);

        total += file->bytes;
        /* The newest stays even if it is over the limit alone. */
        if (now - file->used_at > CACHE_SECONDS || (total > CACHE_BYTES && i > 0))
            g_unlink(file->path);
        g_free(file->path);
    }
}
