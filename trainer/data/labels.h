/*
 * Collects the classes of a data set. Their order is known only once every row has been read, so a row first gets a
 * provisional number, which becomes its class when the row file is finished. A row with several labels, or with
 * scores, is numbered by the place of its values in a nameless file.
 */
#pragma once

#include "syncset/spec/train_spec.h"
#include "trainer/data/rows.h"
#include "trainer/tokenizer/common/text.h"

/* What the model's configuration, or the training data, has already decided. */
typedef struct {
    const char *const *names; /* By class; NULL to learn them from the rows. */
    int64_t count; /* How many unnamed classes the model has, or 0. Labels that are all numbers below it are classes. */
    bool are_learnt; /* The names came from the training data, so a number in other data cannot mean one of them. */
    ProblemType problem;
    bool are_values; /* A row has a number for each label, not the names of some. The number of labels is then known. */
} KnownLabels;

typedef struct Labels Labels;

Labels *labels_new(KnownLabels known);
void labels_free(Labels *labels);

/* Sets `items` to the cell's names or numbers, or to NULL if the row has no label. Any thread may call it. */
bool labels_read(const Labels *labels, Text cell, GStrv *items, GError **error);
/* Lets rows have values, which are kept in a nameless file beside this one. */
bool labels_open_spool(Labels *labels, const char *beside, GError **error);
/* Finds the provisional number of what was read. */
bool labels_number(Labels *labels, GStrv items, int32_t *number, GError **error);
/* Where the labels have names, writes the value that each has in what was read: 1 or 0, unless they are numbers. */
void labels_spread(const Labels *labels, GStrv items, float *values);

/* Sorts the learnt labels after the last row, by value if all are numbers. */
bool labels_finish(Labels *labels, GError **error);
/* Returns the name of each class. */
GStrv labels_names(const Labels *labels);
/* Returns the class of each provisional number of a name, or NULL if rows have numbers instead. */
const int32_t *labels_classes(const Labels *labels);
/* Returns the table for row_writer_take_values(), or NULL if rows have one class each. */
const LabelValue *labels_values(const Labels *labels);

/* Returns a sentence about a learnt class that looks like a typo, for g_free, or NULL. */
char *labels_find_likely_typo(const char *const *names);
