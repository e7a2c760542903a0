#include "agent/gang/spool.h"

/*
 * Ranks are at most one save apart, and none begins a save until its agent has journaled the last. So only this many of
 * a node's newest may not be whole.
 */
#define MAYBE_PARTIAL 2

typedef struct {
    bool is_best; /* It was the best when it was saved. */
    char folder[];
} Save;

struct Spool {
    int64_t limit;
    GPtrArray *saves; /* The oldest is first. */
    char *in_transit;
};

Spool *spool_new(int64_t limit)
{
    return NEW(Spool, limit, g_ptr_array_new_with_free_func(g_free));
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

    if (spool->limit == UNSET)
        return;
    if (!save) {
        save = g_malloc0(sizeof *save + strlen(part->folder) + 1);
        g_stpcpy(save->folder, part->folder);
        g_ptr_array_add(spool->saves, save);
    }
    save->is_best |= part->best;
}

void spool_remove(Spool *spool, const char *folder)
{
    g_ptr_array_remove(spool->saves, find(spool, folder));
}

void spool_mark_in_transit(Spool *spool, const char *folder)
{
    replace_text(&spool->in_transit, g_strdup(folder));
}

/* A better one replaces it only once that is sure to be whole. */
static bool may_be_best(const GPtrArray *saves, guint index)
{
    for (guint i = index + 1; i + MAYBE_PARTIAL < saves->len; i++)
        if (((Save *)saves->pdata[i])->is_best)
            return false;
    return ((Save *)saves->pdata[index])->is_best;
}

char *spool_evict(Spool *spool)
{
    for (guint i = 0; i < spool->saves->len - spool->limit - MAYBE_PARTIAL; i++) {
        const Save *save = spool->saves->pdata[i];

        if (g_strcmp0(save->folder, spool->in_transit) == 0 || may_be_best(spool->saves, i))
            continue;

        char *folder = g_strdup(save->folder);
        g_ptr_array_remove_index(spool->saves, i);
        return folder;
    }
    return NULL;
}
