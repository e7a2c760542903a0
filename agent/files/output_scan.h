/*
 * Finding what a command has changed. The `known` listing has what need not go to output_dir: the files that the
 * command was given, and those that have been delivered since. All of this reads the disk, so it is for a worker.
 */
#pragma once

#include <stdatomic.h>

#include "syncset/base/tree.h"

typedef struct {
    const char *files; /* This folder holds OUTPUT_TREE and WORK_TREE. */
    const char *known;
    /* Links into these other paths of `files` are listed as if they led into `output_dir`. */
    const char *const *aliases;
    const char *output_dir;
    bool has_ended;               /* Nothing writes any more, so a mode that keeps Spin out may be changed. */
    const atomic_bool *cancelled; /* It may be NULL. */
    const char *work_name;        /* It is as in Launch. */
    /* If it is given, what this listing has counts as changed once it is missing from `output_dir`. */
    const char *earlier;
} OutputScan;

typedef struct {
    ListingEntry entry; /* It owns its strings. A file has no checksum yet. */
    EntryKind known_kind;
    Blob known;      /* These are the contents that the file had. */
    bool is_change;  /* If not, it is listed because it may be a folder around one. */
    bool is_recent;  /* It could change again without a sign, since the clock of files moves in ticks. */
    bool is_dropped; /* This is for the caller. */
} OutputChange;

/* Lists all that is there as known. */
bool output_scan_start(const OutputScan *scan, GError **error);
/* Returns the OutputChanges in the order of a listing, or NULL on failure. */
GPtrArray *output_scan_changes(const OutputScan *scan, GError **error);
/* Brings `known` up to date with a delta's listing. What is not sure to be delivered shows as changed from then on. */
bool output_scan_note_delta(const char *known, const char *delta_listing, bool is_delivered, GError **error);
