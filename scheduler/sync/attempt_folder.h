/* Carries out an AttemptSync's tasks in output_dir. They may hang with the folder, so they run on a worker. */
#pragma once

#include "scheduler/sync/commands.h"

typedef struct AttemptFolder AttemptFolder;

/* What a launch says of the folder. */
typedef struct {
    char *token, *staging;
    json_t *resume;  /* This file set is of the checkpoint to start from. It may be NULL. */
    json_t *restore; /* This one is of a command's earlier output. It may be NULL. */
    char *work_name; /* It is as in OutputPlace. */
} FolderContents;

/* It touches no file, and keeps no pointer to `job`. `logs` is the attempt's folder in $SPIN_HOME. */
AttemptFolder *attempt_folder_new(const Cluster *cluster, const Job *job, const char *logs, const char *blobs);
/* The file sets may be read only once the folder has been opened or reopened. From then on nothing here changes. */
const FolderContents *attempt_folder_contents(const AttemptFolder *folder);

/* A command has no lock, and may have no staging folder either. Ask only while no task is running. */
bool attempt_folder_needs_release(const AttemptFolder *folder);

/* The rest is for the worker. */
bool attempt_folder_run(AttemptFolder *folder, SyncTask *task, GError **error);
/* Leaves output_dir to the user: it unlocks an engine's, or deletes a command's staging folder. */
void attempt_folder_release(AttemptFolder *folder);
/*
 * It removes an engine's staging folder, unless a leftover needs that. So the attempt's end must be on record, since
 * until then a restart needs it too.
 */
void attempt_folder_free(AttemptFolder *folder, bool keeps_staging);
