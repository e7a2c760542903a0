/* Work that may be slow or hang, such as any use of a folder that a user chose, runs off the main loop. */
#pragma once

#include "syncset/base/error.h"

typedef bool (*TaskWork)(void *data, GError **error);
typedef void (*TaskDone)(void *data, const GError *error);

/* Runs `work` on a thread, then `done`, which may be NULL, on the main loop with the error that `work` set. */
void run_in_background(TaskWork work, TaskDone done, void *data);
/* Removes a file or folder that nothing needs any more. A failure leaves it for a later sweep. */
void remove_in_background(const char *path);

/* A worker runs its tasks one at a time and in order, so a folder that hangs holds one thread and stalls one queue. */
typedef struct Worker Worker;

Worker *worker_new(void);
/* Works like run_in_background. The `done` calls also come in order. */
void worker_run(Worker *worker, TaskWork work, TaskDone done, void *data);
/* Does not wait: the tasks that are queued still run, and their `done` is still called. */
void worker_free(Worker *worker);
