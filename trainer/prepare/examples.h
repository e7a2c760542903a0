/* Reads a prepared job's rows back as text, for `plan --show`. */
#pragma once

#include "syncset/run/plan.h"
#include "trainer/data/rows.h"

/* A sequence as the model sees it: a row, or one example of a packed row or a pair. */
typedef struct {
    RowKind kind;
    int64_t row;        /* Its row's place in the file. */
    Row tokens;         /* It points into the file. */
    GPtrArray *spans;   /* Its text with special tokens, as GStrings that are unscored and scored in turn. */
    char *label;        /* The name of its class, or NULL. */
    const char *answer; /* "chosen" or "rejected" in a pair; otherwise NULL. */
} DecodedExample;

typedef struct {
    RowFile *file;
    char *set; /* NULL for the training data. A job that only evaluates gives its first validation set. */
    GPtrArray *examples;
} DecodedExamples;

/* Takes the first `count`, which in pairs is that many pairs, or all if there are fewer. */
DecodedExamples *decode_examples(const Plan *plan, const char *blob_folder, int count, GError **error);
void decoded_examples_free(DecodedExamples *decoded);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DecodedExamples, decoded_examples_free)
