/* A small checkpoint whose every value follows from its step and place, so that any reading can be checked. */
#pragma once

#include <string.h>

#include "syncset/checkpoint/checkpoint.h"

/* A path in the running test's own folder; for g_free. */
char *scratch_path(const char *name);
GBytes *read_bytes(const char *path);

/* Stages `parts` parts, cut at places drawn from `seed`, and an asset. */
bool sample_stage(const char *staged, int64_t step, int parts, guint32 seed, json_t *files, GError **error);
json_t *sample_tensors(void);
bool sample_commit(const char *output_dir, char *staged, int64_t step, json_t *files, GError **error);
/* Stages in output_dir/staged and commits. */
bool sample_save(const char *output_dir, int64_t step, int parts, guint32 seed, GError **error);
/* Reads all of it, in ranges drawn from `seed`. */
void assert_holds_sample(const Checkpoint *checkpoint, guint32 seed);
/* The step of the latest checkpoint, all of which is read and checked; -1 if there is none. */
int64_t latest_sample_step(const char *output_dir, GPtrArray *notes);

#define assert_error_says(error, code, words)             \
    G_STMT_START                                          \
    {                                                     \
        g_assert_error(error, SPIN_ERROR, code);          \
        if (!strstr((error)->message, words))             \
            g_assert_cmpstr((error)->message, ==, words); \
        g_clear_error(&(error));                          \
    }                                                     \
    G_STMT_END
