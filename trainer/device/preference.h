/* DPO's loss for one pair of answers, as TRL computes it. Both devices use this. */
#pragma once

#include <math.h>

#include "trainer/device/device.h"

PORTABLE void preference_score_add(PreferenceScore *to, const PreferenceScore *terms)
{
    for (int i = 0; i < N_PREFERENCE_METRICS; i++)
        to->of[i] += terms->of[i];
}

static inline PreferenceScore preference_score_mean(const PreferenceScore *sums, double count)
{
    PreferenceScore means = *sums;

    for (int i = 0; i < N_PREFERENCE_METRICS; i++)
        means.of[i] /= count;
    return means;
}

typedef struct {
    double loss;
    PreferenceScore score;
    float chosen_factor, rejected_factor; /* The loss's derivatives by each answer's summed cross-entropy. */
} PairTerms;

/* The log-probabilities are floats like the reference's, so that an unchanged model has rewards of exactly 0. */
PORTABLE PairTerms pair_terms(const PreferenceArgs *args, int64_t pair, float chosen_logp, float rejected_logp)
{
    const int32_t *starts = args->starts + 2 * pair;
    double beta = args->beta;
    double chosen = (double)chosen_logp - args->reference[2 * pair];
    double rejected = (double)rejected_logp - args->reference[2 * pair + 1];
    PairTerms terms = {0,
                       {{beta * chosen, beta * rejected, (double)(chosen > rejected), beta * (chosen - rejected),
                         chosen_logp, rejected_logp}},
                       0,
                       0};

    if (args->is_ipo) {
        double chosen_tokens = starts[1] - starts[0], rejected_tokens = starts[2] - starts[1];
        double excess = chosen / chosen_tokens - rejected / rejected_tokens - 0.5 / beta;

        terms.loss = excess * excess;
        terms.chosen_factor = (float)(-2 * excess / chosen_tokens);
        terms.rejected_factor = (float)(2 * excess / rejected_tokens);
    } else {
        double margin = beta * (chosen - rejected), small = exp(-fabs(margin));

        terms.loss = log1p(small) + (margin < 0 ? -margin : 0);
        terms.chosen_factor = (float)(beta * (margin < 0 ? 1 : small) / (1 + small));
        terms.rejected_factor = -terms.chosen_factor;
    }
    return terms;
}
