/* Settles what a classifier predicts: from the spec, else from the stored model, else from the first data set. */
#pragma once

#include "trainer/data/corpus.h"

/* The functions write their findings into `config`. `entries` are the CorpusEntries of one set. */
typedef struct {
    const TrainSpec *spec;
    json_t *config;
    GStrv names; /* or NULL */
    KnownLabels known;
    bool is_open;   /* The data may still choose the problem type. */
    bool has_pairs; /* It is a reward model, which learns from chosen and rejected answers. */
    bool has_marks; /* In the set at hand, -1 is the only score below 0, so it may stand for none. */
} LabelChoice;

LabelChoice label_choice_new(const TrainSpec *spec, json_t *config);
void label_choice_clear(LabelChoice *choice);

/* Before any set is tokenized. */
bool label_choice_take_pairs(LabelChoice *choice, GError **error);
/* Tells the entries how to read their labels. */
void label_choice_instruct(LabelChoice *choice, const GPtrArray *entries);
/*
 * Labels are first read as classes, so that whatever can be read so keeps that meaning. After a `fault`, this returns
 * true if they are something else, and replaces the fault if they could be two things.
 */
bool label_choice_reconsider(LabelChoice *choice, const GPtrArray *entries, GError **fault);
/* After each set. Where the model has no names for its labels, the first gives them, and the others must keep to them.
 */
bool label_choice_adopt(LabelChoice *choice, const char *key, const RowSummary *summary, GPtrArray *notes,
                        GError **error);
