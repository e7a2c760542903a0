#include "scheduler/sync/folder_worker.h"

#include <glib/gstdio.h>

FolderWorker *folder_worker_join(GHashTable *all, const char *output_dir)
{
    FolderWorker *folder = g_hash_table_lookup(all, output_dir);

    if (!folder) {
        folder = NEW(FolderWorker, g_strdup(output_dir), worker_new(), .all = all);
        g_hash_table_insert(all, folder->output_dir, folder);
    }
    folder->n_users++;
    return folder;
}

void folder_worker_leave(FolderWorker *folder)
{
    if (--folder->n_users > 0)
        return;
    g_hash_table_remove(folder->all, folder->output_dir);
    worker_free(folder->worker);
    g_free(folder->output_dir);
    g_free(folder);
}

/* A frozen file system still answers reads. This asks it for a write, and changes nothing. */
static bool probe(void *folder, GError **error)
{
    g_autofree char *path = g_build_filename(((FolderWorker *)folder)->output_dir, ".spin-probe", NULL);

    g_rmdir(path);
    return true;
}

static void on_probed(void *data, const GError *error)
{
    FolderWorker *folder = data;

    folder->is_probing = folder->is_stalled = false;
    folder_worker_leave(folder);
}

void folder_workers_probe(GHashTable *all)
{
    GHashTableIter folders;
    FolderWorker *folder;

    g_hash_table_iter_init(&folders, all);
    while (g_hash_table_iter_next(&folders, NULL, (void **)&folder)) {
        if ((folder->is_stalled = folder->is_probing))
            continue;
        folder->is_probing = true;
        folder->n_users++;
        worker_run(folder->worker, probe, on_probed, folder);
    }
}
