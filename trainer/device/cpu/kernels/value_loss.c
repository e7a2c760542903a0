/* The losses of a classifier whose targets are numbers, with the gradient of the logits in their place. */
#include "trainer/device/value_loss.h"
#include "trainer/device/cpu/kernels/kernels.h"

/* `p` has room for the row. */
static Score score_row(const ValueLossArgs *args, int64_t row, float *p)
{
    const Matrix *logits = &args->rows.logits;
    int64_t count = logits->columns;
    Score score = {0, 1};

    span_copy(logits, row, 0, count, p);
    for (int64_t i = 0; i < count; i++) {
        LossTerm term = value_loss_term(args->loss, p[i], args->values[row * count + i]);

        score.loss += term.loss;
        score.correct *= term.is_correct;
        p[i] = term.slope * (args->rows.gradient_scale / (float)count);
    }
    if (args->rows.gradient_scale)
        span_store(logits, row, 0, count, p);
    score.loss /= (double)count;
    return score;
}

static Score score_pair(const CrossEntropyArgs *args, int64_t row, float *p)
{
    span_copy(&args->logits, row, 0, 1, p);
    span_copy(&args->logits, row + 1, 0, 1, p + 1);

    LossTerm term = value_loss_term(LOSS_PAIRWISE, p[0] - p[1], 1);

    for (int i = 0; i < 2 && args->gradient_scale; i++) {
        *p = (i ? -term.slope : term.slope) * args->gradient_scale;
        span_store(&args->logits, row + i, 0, 1, p);
    }
    return (Score){term.loss, term.is_correct};
}

/* A batch has few rows and few labels, so one thread does it all. */
void FOR_ISA(value_loss)(Device *device, const ValueLossArgs *args)
{
    const CrossEntropyArgs *rows = &args->rows;
    const Matrix *logits = &rows->logits;
    float *buffer = cpu_scratch((CpuContext *)device, round_up(logits->columns, SPAN) * sizeof(float));

    for (int64_t row = 0; buffer && row < logits->rows; row++) {
        Score score = {0};

        if (rows->targets[row] != NO_TARGET)
            score = args->loss == LOSS_PAIRWISE ? score_pair(rows, row++, buffer) : score_row(args, row, buffer);
        else if (rows->gradient_scale)
            memset(matrix_at(logits, row, 0), 0, logits->columns * type_bytes(logits->type));
        rows->total->loss += score.loss;
        rows->total->correct += score.correct;
    }
}
