/* Runs a model over one text, in fp32, and gives the logits of each next token in turn, or those of its labels. */
#pragma once

#include "trainer/model/model.h"

typedef struct {
    const int32_t *ids;
    const int32_t *types; /* For a classifier, they tell the two texts of a pair apart. */
    int32_t count;        /* at least 1 */
} Prompt;

typedef struct Predictor Predictor;

/* Only measures, and borrows the model and the prompt. At most `most_added` tokens will be read after the prompt. */
Predictor *predictor_new(Model *model, Prompt prompt, int32_t most_added);
/* Returns its tape, which knows in what types the model's weights are read. */
const Tape *predictor_tape(const Predictor *predictor);
bool predictor_attach(Predictor *predictor, Device *device, GError **error);
void predictor_free(Predictor *predictor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Predictor, predictor_free)

/* How many logits a pass gives. */
int32_t predictor_choices(const Predictor *predictor);

/*
 * Both return the logits, all finite, which last until the next call. A decoder
 * reads `decoder_start` along with the prompt.
 */
const float *predictor_read_prompt(Predictor *predictor, int32_t decoder_start, GError **error);
const float *predictor_read_token(Predictor *predictor, int32_t id, GError **error);
