/*
 * Keeps the controller from removing blobs that no job names yet. A hold covers every blob that is stored or renewed
 * after it was taken, and no other, so a slow `apply` does not put off a `delete`. It is a kernel lock on the bytes of
 * a file from its own time onwards, and ends with its descriptor.
 */
#pragma once

#include "syncset/base/files.h"

/* Returns -1 on a file system without locks. */
Fd blobs_hold(const char *folder);
/* Returns the time, as blob_time_ns gives it, from which blobs are held now or may be later. Without locks it is 0. */
int64_t blobs_held_since(const char *folder);
/* Returns when the file or link was last stored or renewed, by its file system's clock, or UNSET if it is missing. */
int64_t blob_time_ns(const char *path);
