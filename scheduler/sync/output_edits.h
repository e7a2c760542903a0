/*
 * Edits to output_dir that are planned first and made together. All that is slow comes before the first of them. Files
 * then appear in the order in which they were written, and deletions come last, so that stopping at any point leaves a
 * checkpoint. No link is followed, and what stands in the way is moved aside unless the plan has seen it and given it
 * up.
 */
#pragma once

#include "syncset/base/tree.h"

typedef enum {
    EDIT_FOLDER,  /* Make sure that there is a folder, with the entry's mode and time. */
    EDIT_REPLACE, /* Move `staged` into place. */
    EDIT_APPEND,  /* Append what `staged` holds, if it is given, and set the mode and time. */
    EDIT_DELETE,  /* A folder goes only if it is empty. */
} OutputEditKind;

typedef struct {
    OutputEditKind kind;
    int mode;
    int64_t modified_ns;
    const char *root, *name; /* The root is output_dir or a folder in superseded/, and is borrowed. */
    const char *staged;      /* This is a name in the staging folder. */
    /* What is there goes to this folder, which is borrowed. Without one it is given up, if it is still as `seen`. */
    const char *rescue;
    int64_t seen;
    bool is_marked; /* Its mark is to be noted once it is in place. */
} OutputEdit;

/* Returns a number that changes when the file is written or replaced, but not when it gets or loses another name. */
int64_t output_edit_seen(const ListingEntry *entry);

/* Returns one that also changes when a look-alike is moved or copied over it, or it gets another mode. */
int64_t output_mark(const ListingEntry *entry);

typedef struct OutputEdits OutputEdits;

/* It borrows its arguments. Whatever is unexpectedly in the way goes to the folder `replaced`, which is in `aside`. */
OutputEdits *output_edits_new(const char *staged, const char *aside, const char *replaced);
void output_edits_free(OutputEdits *edits);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputEdits, output_edits_free)

/* Add them in the order of a listing. */
void output_edits_add(OutputEdits *edits, OutputEdit edit);
/* The edits are durable once it has succeeded. */
bool output_edits_make(OutputEdits *edits, GError **error);
/* Returns the mark that a file had once its edit was made, or 0 unless that `is_marked`. */
int64_t output_edits_mark(const OutputEdits *edits, const char *name);

/* Moves root/name to the same name in the folder `to`, which is in `aside`, or to a numbered name if that is taken. */
bool output_move_aside(const char *root, const char *name, const char *aside, const char *to, GError **error);
