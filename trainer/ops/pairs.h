/*
 * A batch of pairs, each a prompt with a chosen and a rejected answer. The prompt is computed once: the first of a
 * pair's two rows has it and the chosen answer, and the second starts at the prompt's last token. Only attention needs
 * to know, and gathers the keys of each row's whole text.
 */
#pragma once

#include "trainer/ops/tape.h"

/* The arrays are on the device. */
struct Pairs {
    Rows key_rows;             /* They end with one key of padding, and are fewer than twice the tokens. */
    const int32_t *key_tokens; /* The token that each key is a copy of. */
    /* For each token, its key in its own row and in the pair's second row. Where it has none, this is the padding. */
    const int32_t *own_keys, *shared_keys;

    const int32_t *scored_starts; /* [rows + 1]: where each row's answer lies among the scored tokens. */
    int64_t n_scored;             /* without their padding */
    const float *reference;       /* [rows]: the log-probability of each answer under the reference model. */
};

struct PreferenceLoss {
    double beta;
    bool is_ipo;
    PreferenceScore *score; /* on the device; added to */
    float *logps; /* Optional, on the device: it gets each answer's, at its row's place in the global batch. */
};

/* A HeadFunction. It adds DPO's loss, summed over the pass's pairs, to its score, and starts the backward pass. */
void preference_loss(Tape *t, const Linear *head, Tensor *x, const int32_t *targets);
