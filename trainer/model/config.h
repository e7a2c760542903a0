/* What can be known of a model from its config.json, before any rank runs. */
#pragma once

#include "trainer/model/kind.h"
#include "trainer/model/labels.h"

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
const ModelKind *model_kind(const json_t *config);
/* Refuses a `data.max_length` that is longer than the model's sliding window. */
bool model_check_window(const json_t *config, int64_t max_length, GError **error);
TrainTask model_task(const json_t *config);
bool model_check_spec(const json_t *config, const TrainSpec *spec, GError **error);
/* The most tokens in a row, or in a target. A model without a table of positions gives MOST_POSITIONS. */
int64_t model_max_length(const json_t *config);
/* The first token that the decoder reads, if the model has one. */
int32_t model_decoder_start(const json_t *config);
int64_t model_parameters(const json_t *config);
/*
 * Checks that the safetensors files (NULL-terminated paths) hold every weight, in a shape that can be loaded, and adds
 * `notes` on those that go unused, or start at random for want of an adapter (or NULL) that has them. As Transformers 5
 * does, it unties a stored head that differs from the embeddings, unless the `overrides` tie it.
 */
bool model_fit_weights(json_t *config, const json_t *overrides, const char *const *paths, const char *adapter_path,
                       GPtrArray *notes, GError **error);
/* Counts the labels of the classifier in the files, or returns 0 if they have none. */
int64_t model_stored_label_count(const json_t *config, const char *const *paths);
/* Loading resizes the tokens' table, so only a note shows that the files do not match `stored`, their config.json. */
void model_note_other_vocabulary(const json_t *config, const json_t *stored, const char *const *paths,
                                 GPtrArray *notes);
