/* The attempts in one output_dir share a worker, so that one has cleaned up before the next opens. */
#pragma once

#include "syncset/base/background.h"

typedef struct {
    char *output_dir;
    Worker *worker;
    bool is_stalled; /* A probe has gone unanswered from one folder_workers_probe to the next. */

    GHashTable *all;
    int n_users;
    bool is_probing;
} FolderWorker;

/* `all` is a table with strings as keys, which these functions keep. */
FolderWorker *folder_worker_join(GHashTable *all, const char *output_dir);
void folder_worker_leave(FolderWorker *folder);
void folder_workers_probe(GHashTable *all);
