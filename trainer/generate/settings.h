/* How text is generated, by the keys of Transformers' generation_config.json. */
#pragma once

#include "syncset/base/json.h"
#include "trainer/generate/sampling.h"

#define DEFAULT_NEW_TOKENS 128
#define DEFAULT_SEED 42

typedef struct {
    SamplingRules choice;
    int64_t max_new_tokens; /* or UNSET */
    int64_t max_length;     /* with the prompt, and only without the former; or UNSET */
    int64_t first_token;    /* of a decoder, or of an empty prompt; or UNSET */
    json_t *end_tokens;     /* an array */
    json_t *not_honoured;   /* an array of the keys that would change Transformers' result */
} GenerationSettings;

/* NULL if `value` will do for that key, which is one that is honoured or "seed"; else what it must be. */
const char *generation_setting_fault(const char *key, const json_t *value);

/*
 * The special tokens of a model's resolved `config`, then `stored` (its generation_config.json, or NULL), then
 * `overrides`, which have no faults.
 */
bool generation_settings_read(GenerationSettings *settings, const json_t *config, const json_t *stored,
                              const json_t *overrides, GError **error);
void generation_settings_clear(GenerationSettings *settings);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GenerationSettings, generation_settings_clear)
