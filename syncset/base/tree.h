/* From files on a disk to the entries of a listing, and back. Nothing here follows a link below the top. */
#pragma once

#include <sys/stat.h>

#include "syncset/base/files.h"
#include "syncset/base/listing.h"

/*
 * Describes what is at `path`, but for its name and checksum. Returns false, with errno, if that cannot be seen. The
 * kind is 0 for a socket, a pipe or a device. `target` holds PATH_MAX bytes, and a link's entry borrows it.
 */
bool tree_describe(const char *path, ListingEntry *entry, char *target);

typedef enum {
    TREE_FAILED, /* The visitor has set the error. */
    TREE_ENTER,
    TREE_SKIP, /* If it is a folder, what is in it is left out. */
} TreeStep;

typedef TreeStep (*TreeVisitor)(const char *path, ListingEntry *entry, void *data, GError **error);

/*
 * Visits the files, links and folders in `folder`, in the order of a listing and with their names under `name` ("" for
 * none). Whatever is missing, or goes missing meanwhile, is left out.
 */
bool tree_walk(const char *folder, const char *name, TreeVisitor visit, void *data, GError **error);

/*
 * Reads up to `bytes` from `offset` of `from`, adds them to `hasher`, and appends them to `to` unless that is negative.
 * A file that ends early is no error: the hasher's count shows it. `name` is for the error.
 */
bool tree_copy_range(int from, int64_t offset, int64_t bytes, Hasher *hasher, int to, const char *name, GError **error);
/* Gives what is at `path` the mode and time of its entry. Its owner can always read it. */
bool tree_stamp(const char *path, const ListingEntry *entry, GError **error);

/* Returns the path of a file that has the entry's bytes, for g_free. It sets `offset` if they are not at its start. */
typedef char *(*TreeSource)(const ListingEntry *entry, int64_t *offset, void *data);

/*
 * Makes the listing's entries in `folder`, over whatever is there; folders need not be listed. A folder that would
 * still hold something is neither deleted nor replaced.
 */
bool tree_unpack(const char *listing_path, const char *folder, TreeSource source, void *data, GError **error);
