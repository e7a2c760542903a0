/* A classifier's labels in its configuration. Until they are set, it has as many as the configuration says, or two. */
#pragma once

#include "syncset/base/json.h"
#include "trainer/model/families/kind.h"

#define CLASSIFIER_SUFFIX "ForSequenceClassification"

/* Whether its `architectures` are a classifier's. */
bool config_is_of_classifier(const json_t *config);
/* What a model of a family of that kind is. Causal models can have a classifier's head in place of their own. */
const ModelKind *kind_with_head(const ModelKind *kind, const json_t *config);
Pooling pooling_of(const ModelKind *family_kind, const json_t *config);
/* Where the configuration does not say, one label means regression, as in Transformers. */
ProblemType model_problem_type(const json_t *config);

/* Returns the names by id, or NULL if the configuration has none but Transformers' LABEL_0, LABEL_1 and so on. */
GStrv model_label_names(const json_t *config);
/* Returns 0 if the configuration does not say. */
int64_t model_label_count(const json_t *config);
/* Sets `num_labels`, `id2label` and `label2id` from distinct names, by id. */
void model_set_labels(json_t *config, const char *const *names);
/* Adds a note if the classifier of `stored`, a config.json, is kept though it has the labels in another order. */
void model_note_moved_labels(const json_t *config, const json_t *stored, GPtrArray *notes);

/* clang-format off */
#define LABEL_KEYS                      \
    {"num_labels", KEY_OPTIONAL_COUNT}, \
    {"id2label", KEY_COMPOUND},         \
    {"label2id", KEY_COMPOUND},         \
    {"problem_type", KEY_COMPOUND},     \
    {"finetuning_task", KEY_INERT}
/* clang-format on */

/* Takes stored labels out of `config` if they are of no use for the `problem_type` that `overrides` asks for. */
void labels_yield_to_problem(json_t *config, const json_t *overrides);

/* For a family's `spell_out` and `check`. */
void labels_spell_out(json_t *settings);
bool labels_settle(json_t *config, GError **error);
