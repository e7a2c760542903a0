/*
 * The part of an AttemptSync that brings home what a command writes on its nodes. A node announces output deltas while
 * the command runs, one at a time, and its last changes when it has ended. A delta is only a head start, since the last
 * changes cover any that was not delivered.
 */
#pragma once

#include "scheduler/sync/node_sync.h"

typedef struct OutputSync OutputSync;

/* `nodes` has a NodeSync for each of the job's members. */
OutputSync *output_sync_new(Outbox *outbox, const Job *job, const GPtrArray *nodes);
void output_sync_free(OutputSync *outputs);

void output_sync_take_report(OutputSync *outputs, int node, const GangReport *report);
void output_sync_take_delta(OutputSync *outputs, int node, const OutputChanges *delta);
void output_sync_take_last_changes(OutputSync *outputs, int node, const OutputChanges *changes);
void output_sync_take_task_end(OutputSync *outputs, const SyncTask *task, const GError *error);

/*
 * Fetches and merges deltas. Once `is_all_announced`, which means that no journal will grow, it does the same for the
 * last changes, in the order of the ranks. Returns whether it waits for anything.
 */
bool output_sync_advance(OutputSync *outputs, bool is_all_announced);
/* Call this once nothing is left to wait for. If some output did not come home, it sets `shortfall` and keeps the gang.
 */
void output_sync_finish(OutputSync *outputs, GError **shortfall);
