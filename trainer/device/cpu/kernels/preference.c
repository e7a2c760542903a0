/* DPO's loss, from the cross-entropies of a batch's answers. */
#include "trainer/device/preference.h"

#include "trainer/device/cpu/kernels/kernels.h"

static float log_probability(const PreferenceArgs *args, int64_t answer)
{
    double sum = 0;

    for (int32_t token = args->starts[answer]; token < args->starts[answer + 1]; token++)
        sum -= args->token_scores[token].loss;
    if (args->logps)
        args->logps[answer] = (float)sum;
    return (float)sum;
}

void FOR_ISA(preference)(Device *device, const PreferenceArgs *args)
{
    for (int64_t pair = 0; pair < args->pairs; pair++) {
        const int32_t *starts = args->starts + 2 * pair;
        PairTerms terms = pair_terms(args, pair, log_probability(args, 2 * pair), log_probability(args, 2 * pair + 1));

        for (int32_t token = starts[0]; token < starts[2]; token++)
            args->factors[token] = token < starts[1] ? terms.chosen_factor : terms.rejected_factor;
        args->total->loss += terms.loss;
        preference_score_add(args->score, &terms.score);
    }
}

void FOR_ISA(scale_rows)(Device *device, const ScaleRowsArgs *args)
{
    const Matrix *m = &args->m;

#pragma omp parallel for if (is_large(m))
    for (int64_t row = 0; row < m->rows; row++)
        for (int64_t at = 0; at < m->columns; at += SPAN) {
            int64_t count = MIN(SPAN, m->columns - at);
            float values[SPAN], factor = args->factors[row];

            span_copy(m, row, at, count, values);
            for (int64_t i = 0; i < count; i++)
                values[i] *= factor;
            span_store(m, row, at, count, values);
        }
}
