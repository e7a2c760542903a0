/*
 * Collects the classes of a data set. Their order is known only once every row has been read, so a row first gets a
 * provisional number, which becomes its class when the row file is finished.
 */
#pragma once

#include "syncset/base/error.h"
#include "trainer/tokenizer/common/text.h"

/* What the model's configuration, or the training data, has already decided. */
typedef struct {
    const char *const *names; /* By class; NULL to learn them from the rows. */
    int64_t count; /* How many unnamed classes the model has, or 0. Labels that are all numbers below it are classes. */
    bool are_learnt; /* The names came from the training data, so a number in other data cannot mean one of them. */
} KnownLabels;

typedef struct Labels Labels;

Labels *labels_new(KnownLabels known);
void labels_free(Labels *labels);

/* Sets `name` to the cell's label, for g_free, or to NULL if the row has none. Any thread may call it. */
bool labels_read(const Labels *labels, Text cell, char **name, GError **error);
/* Finds the provisional number of a label that was read. */
bool labels_number(Labels *labels, const char *name, int32_t *number, GError **error);

/* Sorts the learnt labels after the last row, by value if all are numbers. */
void labels_finish(Labels *labels);
/* Returns the name of each class. */
GStrv labels_names(const Labels *labels);
/* Returns the class of each provisional number. */
const int32_t *labels_classes(const Labels *labels);

/* Returns a sentence about a learnt class that looks like a typo, for g_free, or NULL. */
char *labels_find_likely_typo(const char *const *names);
