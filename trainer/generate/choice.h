/* Chooses tokens from logits by Transformers' rules, in its order: penalty, temperature, top-k, top-p. */
#pragma once

#include "syncset/base/error.h"
#include "trainer/device/random.h"

typedef struct {
    double repetition_penalty; /* 1 for none */
    bool samples;              /* otherwise the highest logit wins, and the rest is not used */
    double temperature;
    int64_t top_k; /* 0 for all */
    double top_p;  /* 1 for all */
    int64_t seed;
} ChoiceRules;

typedef struct Chooser Chooser;

Chooser *chooser_new(ChoiceRules rules, int32_t choices);
void chooser_free(Chooser *chooser);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Chooser, chooser_free)

/* Tells it of a token in the text that it did not choose. */
void chooser_note(Chooser *chooser, int32_t id);
/* The draw depends on the seed and on how many came before, alone. */
int32_t chooser_choose(Chooser *chooser, const float *logits);
