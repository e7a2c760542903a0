/* Cross-entropy, with the gradient of the logits in their place. */
#include "trainer/device/cpu/kernels/kernels.h"

/* `p` has room for the row. */
static Score score_row(const CrossEntropyArgs *args, int64_t row, float *restrict p)
{
    int64_t classes = args->logits.columns;
    int32_t target = args->targets[row];

    span_copy(&args->logits, row, 0, classes, p);

    float largest = span_max(p, classes, -INFINITY), chosen = p[target];
    /* Of equal logits the first is the prediction. */
    bool correct = chosen == largest && span_max(p, target, -INFINITY) < largest;
    double sum = 0;
    for (int64_t at = 0; at < classes; at += SPAN)
        sum += span_exp(p + at, MIN(SPAN, classes - at), largest);

    if (args->gradient_scale) {
        float scale = (float)(args->gradient_scale / sum);

        for (int64_t i = 0; i < classes; i++)
            p[i] *= scale;
        p[target] -= args->gradient_scale;
        span_store(&args->logits, row, 0, classes, p);
    }
    return (Score){log(sum) + ((double)largest - chosen), correct};
}

void FOR_ISA(cross_entropy)(Device *device, const CrossEntropyArgs *args)
{
    const Matrix *logits = &args->logits;
    int64_t room = round_up(logits->columns, SPAN);
    float *buffers = cpu_scratch((CpuContext *)device, omp_get_max_threads() * room * sizeof(float));

    if (!buffers)
        return;
#pragma omp parallel for if (is_large(logits))
    for (int64_t row = 0; row < logits->rows; row++) {
        args->row_scores[row] = (Score){0};
        if (args->targets[row] != NO_TARGET)
            args->row_scores[row] = score_row(args, row, buffers + omp_get_thread_num() * room);
        else if (args->gradient_scale)
            memset(matrix_at(logits, row, 0), 0, logits->columns * type_bytes(logits->type));
    }
    for (int64_t row = 0; row < logits->rows; row++) {
        args->total->loss += args->row_scores[row].loss;
        args->total->correct += args->row_scores[row].correct;
    }
}
