/*
 * A rank's log, on its node and at home. It keeps the start and the end of the output in bounded space. The first
 * LOG_HEAD_BYTES are in the file itself. The rest goes to segments, PATH.OFFSET, of which only the last LOG_TAIL_BYTES
 * stay. Each file only grows, so it can be fetched by offset, and offsets count all output, even what was dropped.
 */
#pragma once

#include <sys/types.h>

#include "syncset/base/files.h"
#include "syncset/base/json.h"

#define LOG_HEAD_BYTES (INT64_C(128) << 20)
#define LOG_TAIL_BYTES (INT64_C(128) << 20)
#define LOG_SEGMENT_BYTES (INT64_C(32) << 20)

/* The writer of a log, or of a journal, which is a single file of any length. */
typedef struct {
    char *path;
    Fd fd; /* It is -1 until the next write. */
    int64_t bytes;
} LogWriter;

/* Appends to a single file. After a failure the size is as before, and the next write replaces any part written. */
bool log_append_whole(LogWriter *log, const void *data, size_t bytes, GError **error);
/* Appends, and drops the oldest segment when it begins one too many. A full disk costs output, never the job. */
void log_append(LogWriter *log, const char *text, size_t bytes);

/* Adds the name and size of each file that a log of that size has, in order. It does not use the disk. */
void log_list_files(const char *name, int64_t bytes, json_t *sizes);
bool log_is_segment(const char *path);
/* If `path` is a segment, deletes those of its log that are too old to be kept with it. */
void log_trim(const char *path);

/* Returns the offset of the log's end, which is 0 if it is missing. */
int64_t log_size(const char *path);
/*
 * Works like pread, but first moves an `offset` that is in dropped output to the next byte that was kept. It may read
 * less than there is, and returns 0 at the end or if the log is missing.
 */
ssize_t log_read(const char *path, int64_t *offset, void *buffer, size_t bytes, GError **error);
