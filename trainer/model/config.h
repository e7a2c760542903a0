/* What can be known of a model from its config.json, before any rank runs. */
#pragma once

#include "syncset/spec/train_spec.h"

#define MOST_POSITIONS (1 << 24)

typedef struct {
    int64_t size;        /* one more than the tokenizer's highest id */
    int64_t end_of_text; /* or UNSET */
} Vocabulary;

/*
 * The whole configuration, as Transformers loads it: the family's defaults, then `stored` (a folder's config.json, or
 * NULL), then `overrides` (`model.config`, or NULL). Without `stored`, the vocabulary's size and ids are the defaults.
 * Refuses by name an override that is unknown, and any key or value that the engine cannot honour.
 */
json_t *model_config_resolve(const json_t *stored, const json_t *overrides, const Vocabulary *vocabulary,
                             GError **error);

/* These take a resolved configuration. */
TrainTask model_task(const json_t *config);
/* Refuses a task or a length that the model cannot honour. */
bool model_check_spec(const json_t *config, const TrainSpec *spec, GError **error);
/* Of a row, and of a target. A model without a table of positions gives MOST_POSITIONS. */
int64_t model_max_length(const json_t *config);
/* Seq2seq: the first token that the decoder reads. */
int32_t model_decoder_start(const json_t *config);
int64_t model_parameters(const json_t *config);
/*
 * Checks that the safetensors files (NULL-terminated paths) hold every weight, in a shape that can be loaded, and adds
 * `notes` on those that go unused, or start at random for want of an adapter (or NULL) that has them. As Transformers 5
 * does, it unties a stored head that differs from the embeddings, unless the `overrides` tie it.
 */
bool model_fit_weights(json_t *config, const json_t *overrides, const char *const *paths, const char *adapter_path,
                       GPtrArray *notes, GError **error);
/* Of the classifier in the files; 0 if they have none. */
int64_t model_stored_label_count(const json_t *config, const char *const *paths);
/* Loading resizes the tokens' table, so only a note shows that the files do not match `stored`, their config.json. */
void model_note_other_vocabulary(const json_t *config, const json_t *stored, const char *const *paths,
                                 GPtrArray *notes);

/* Classification. Until the labels are set, the model has as many as the configuration says, or two. */

/* By id. NULL if the configuration names none, or has only Transformers' LABEL_0, LABEL_1... */
GStrv model_label_names(const json_t *config);
/* Adds a note if the classifier of `stored`, a config.json, is kept though it has the labels in another order. */
void model_note_moved_labels(const json_t *config, const json_t *stored, GPtrArray *notes);
/* 0 if the configuration does not say. */
int64_t model_label_count(const json_t *config);
/* Sets `num_labels`, `id2label` and `label2id` from distinct names, by id. */
void model_set_labels(json_t *config, const char *const *names);
