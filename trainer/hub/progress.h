/* Reports the progress of a download, for the program to show. */
#pragma once

#include <stdint.h>

typedef struct {
    const char *name;
    int64_t bytes, total_bytes;
    const char *delay; /* It says why the download is waiting, or is NULL. */
} HubProgress;

/* Gets NULL when there is nothing more to show. */
typedef void (*HubWatcher)(const HubProgress *progress);

/* Sets the one watcher of the whole process. */
void hub_watch(HubWatcher watcher);
void hub_report(const HubProgress *progress);
