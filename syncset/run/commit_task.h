/* Carries out the commit queue's tasks in output_dir. It blocks, so it runs on a worker. */
#pragma once

#include "syncset/run/commit_queue.h"
#include "syncset/run/output_dir.h"

/*
 * A failure is for the user to be warned of: training goes on, and the next save may fit. Running a task again is safe,
 * so a controller that has restarted can go through all of an attempt's reports once more.
 */
bool commit_task_run(CommitTask *task, OutputDir *folder, GError **error);
