/* Checkpoints that ranks have written and the controller has not yet taken. The newest few and the best stay. */
#include <sys/statvfs.h>

#include "agent/node/gang.h"
#include "syncset/base/background.h"

/* Ranks are at most one save apart, so the newest whole checkpoint is always among these. */
enum {
    ALWAYS_KEPT = 3
};

#define SPOOL_BYTES (INT64_C(16) << 30)

typedef struct {
    int64_t bytes;
    bool is_best; /* when it was saved */
    char folder[];
} Spooled;

char *spool_folder(const Gang *gang)
{
    return gang->shared ? g_strdup(json_get_string(gang->launch, "staging")) : gang_path(gang, "spool");
}

static Spooled *find(const Gang *gang, const char *folder)
{
    for (guint i = 0; i < gang->spool->len; i++)
        if (g_strcmp0(((Spooled *)gang->spool->pdata[i])->folder, folder) == 0)
            return gang->spool->pdata[i];
    return NULL;
}

/* A better one replaces it only once that is sure to be whole. */
static bool may_be_best(const Gang *gang, guint index)
{
    for (guint i = index + 1; i + ALWAYS_KEPT <= gang->spool->len; i++)
        if (((Spooled *)gang->spool->pdata[i])->is_best)
            return false;
    return ((Spooled *)gang->spool->pdata[index])->is_best;
}

static void trim(Gang *gang)
{
    g_autofree char *top = spool_folder(gang);
    struct statvfs disk;
    int64_t total = 0, limit = SPOOL_BYTES;

    /* In output_dir, a connected controller may be committing any of them. */
    if (gang->shared && gang->agent->wire)
        return;
    for (guint i = 0; i < gang->spool->len; i++)
        total += ((Spooled *)gang->spool->pdata[i])->bytes;
    if (statvfs(top, &disk) == 0)
        limit = MIN(limit, (total + (int64_t)(disk.f_bavail * disk.f_frsize)) / 2);
    for (guint i = 0; total > limit && i + ALWAYS_KEPT < gang->spool->len;) {
        const Spooled *spooled = gang->spool->pdata[i];
        g_autofree char *path = g_build_filename(top, spooled->folder, NULL);

        if (g_strcmp0(spooled->folder, gang->in_transit) == 0 || may_be_best(gang, i)) {
            i++;
            continue;
        }
        total -= spooled->bytes;
        remove_in_background(path);
        g_ptr_array_remove_index(gang->spool, i);
    }
}

void old_spool_add(Gang *gang, const json_t *saved)
{
    const char *folder = json_get_string(saved, "folder"), *name;
    Spooled *spooled = find(gang, folder);
    json_t *file;

    if (!spooled) {
        spooled = g_malloc0(sizeof *spooled + strlen(folder) + 1);
        g_stpcpy(spooled->folder, folder);
        g_ptr_array_add(gang->spool, spooled);
    }
    spooled->is_best |= json_get_bool(saved, "best");
    json_object_foreach (json_object_get(saved, "files"), name, file)
        spooled->bytes += json_get_int(file, "bytes");
    trim(gang);
}

void spool_release(Gang *gang, const char *folder)
{
    if (!path_stays_inside(folder))
        return;

    g_autofree char *path = g_build_filename(gang->folder, "spool", folder, NULL);
    g_ptr_array_remove(gang->spool, find(gang, folder));
    if (!gang->shared)
        remove_in_background(path);
}

void old_spool_mark_in_transit(Gang *gang, const char *folder)
{
    g_free(gang->in_transit);
    gang->in_transit = g_strdup(folder);
}
