/* What can be known of a model from its config.json, before any rank runs. */
#pragma once

#include "trainer/model/families/kind.h"
#include "trainer/model/families/labels.h"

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

/* Whether a config.json is that of a model for images too, of which Spin takes only the language model. */
bool model_config_is_multimodal(const json_t *stored);
/* Returns a new reference to the language model's configuration: a part of such a config.json, or all of any other. */
json_t *model_config_of_language_model(json_t *stored);
/* The same for a TrainTask, which gives a causal model the head that it needs. UNSET keeps the stored model's. */
json_t *model_config_resolve_for(int task, const json_t *stored, const json_t *overrides, const Vocabulary *vocabulary,
                                 GError **error);

/* These take a resolved configuration. */
const ModelKind *model_kind(const json_t *config);
/* Returns a key in which two configurations make trained weights compute something else, or NULL. */
const char *model_config_difference(const json_t *config, const json_t *other);
/* The most tokens in a row, or in a target. A model without a table of positions gives MOST_POSITIONS. */
int64_t model_max_length(const json_t *config);
/* The rows of its table of token types. A model without one gives 0, and takes any pair. */
int64_t model_token_types(const json_t *config);
/* The first token that the decoder reads, if the model has one. */
int32_t model_decoder_start(const json_t *config);
int64_t model_parameters(const json_t *config);
