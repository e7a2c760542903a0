#include "agent/gang/spool.h"

#include "syncset/base/file_set.h"

/* Ranks are at most one save apart, so the newest whole checkpoint is always among these. */
#define ALWAYS_KEPT 3
#define MOST_BYTES (INT64_C(16) << 30)

typedef struct {
    int64_t bytes;
    bool is_best; /* It was the best when it was saved. */
    char folder[];
} Save;

struct Spool {
    GPtrArray *saves; /* The oldest is first. */
    char *in_transit;
};

Spool *spool_new(void)
{
    return g_memdup2(&(Spool){g_ptr_array_new_with_free_func(g_free)}, sizeof(Spool));
}

void spool_free(Spool *spool)
{
    g_ptr_array_unref(spool->saves);
    g_free(spool->in_transit);
    g_free(spool);
}

static Save *find(const Spool *spool, const char *folder)
{
    FOR_EACH (Save, save, spool->saves)
        if (g_str_equal(save->folder, folder))
            return save;
    return NULL;
}

void spool_add(Spool *spool, const SavedReport *part)
{
    Save *save = find(spool, part->folder);

    if (!save) {
        save = g_malloc0(sizeof *save + strlen(part->folder) + 1);
        g_stpcpy(save->folder, part->folder);
        g_ptr_array_add(spool->saves, save);
    }
    save->is_best |= part->best;
    FOR_FILES (file, part->files)
        save->bytes += MAX(file.bytes, 0);
}

void spool_remove(Spool *spool, const char *folder)
{
    g_ptr_array_remove(spool->saves, find(spool, folder));
}

void spool_mark_in_transit(Spool *spool, const char *folder)
{
    replace_text(&spool->in_transit, g_strdup(folder));
}

bool spool_has_spare_saves(const Spool *spool)
{
    return spool->saves->len > ALWAYS_KEPT;
}

/* A better one replaces it only once that is sure to be whole. */
static bool may_be_best(const GPtrArray *saves, guint index)
{
    for (guint i = index + 1; i + ALWAYS_KEPT <= saves->len; i++)
        if (((Save *)saves->pdata[i])->is_best)
            return false;
    return ((Save *)saves->pdata[index])->is_best;
}

char *spool_evict(Spool *spool, int64_t *free_bytes)
{
    int64_t total = 0;

    FOR_EACH (Save, save, spool->saves)
        total += save->bytes;
    if (total <= MOST_BYTES && (*free_bytes == UNSET || total <= *free_bytes))
        return NULL;
    for (guint i = 0; i + ALWAYS_KEPT < spool->saves->len; i++) {
        const Save *save = spool->saves->pdata[i];

        if (g_strcmp0(save->folder, spool->in_transit) == 0 || may_be_best(spool->saves, i))
            continue;

        char *folder = g_strdup(save->folder);
        *free_bytes += *free_bytes == UNSET ? 0 : save->bytes;
        g_ptr_array_remove_index(spool->saves, i);
        return folder;
    }
    return NULL;
}
