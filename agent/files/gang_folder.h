/*
 * A gang's folder, gangs/KEY in the agent's. It holds:
 *
 *   launch.json, journal       all that a later agent needs to recover the gang
 *   rank-N.json, rank-N.log    a supervisor's setup, and its rank's output
 *   inputs/, resume/, spool/   the engine's files, the checkpoint that it starts from, and those that it has saved
 *   work/, output/, parcel-N/  a command's files, its output, and the output delta that is on its way
 *
 * A node that sees output_dir needs no spool or output folder of its own.
 */
#pragma once

#include "syncset/base/files.h"
#include "syncset/protocol/messages.h"

typedef struct {
    Launch *launch;
    const char *agent_folder;
    char *path;
    /* gang_folder_create sets these two. */
    bool shared;          /* The node sees output_dir. */
    bool resume_in_place; /* It also sees the checkpoint to start from. */
} GangFolder;

/* Takes the launch. */
GangFolder gang_folder_of(const char *agent_folder, Launch *launch);
void gang_folder_clear(GangFolder *folder);
/* Both return a path for g_free. The spool is where ranks write the parts of checkpoints. */
char *gang_folder_path(const GangFolder *folder, const char *name);
char *gang_folder_spool(const GangFolder *folder);

/* The rest use the disk, so they are not for the main loop. */

bool gang_folder_create(GangFolder *folder, GError **error);
/* Returns the Launches of the gangs that an earlier agent left. */
GPtrArray *gang_folders_find(const char *agent_folder);

/* The journal or a log: a file that only grows, and whose first `bytes` never change. */
typedef struct {
    char *path;
    Fd fd; /* It is -1 until the first write. */
    int64_t bytes;
} AppendFile;

/* After a failure the size is as before, and the next write replaces whatever part was written. */
bool append_file_write(AppendFile *file, const void *data, size_t bytes, GError **error);
/* Does the same up to a limit, and then drops the text. A full disk or log costs output, never the job. */
void append_file_log(AppendFile *file, const void *text, size_t bytes);
