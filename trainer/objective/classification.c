/*
 * A class, a set of labels or scores for a row, predicted from one of its tokens. With pairs of answers, it is a reward
 * model's score. The batch's ValueTargets choose the loss.
 */
#include "trainer/objective/objective.h"
#include "trainer/ops/inference.h"

static RowKind row_kind(const DataSpec *data)
{
    return data->chosen || data->rejected ? ROWS_PAIRED : ROWS_LABELLED;
}

static BatchExtent extent(Row row)
{
    return (BatchExtent){row.length, 1};
}

static BatchToken token(Row row, int position)
{
    return (BatchToken){row.ids[position], NO_TARGET, .type = position >= row.split};
}

static BatchToken answer_token(Row row, int position, AnswerContext context)
{
    return (BatchToken){context.pooled_place, row.label};
}

/* Every pass must take the buffers that were measured, so the logits are computed even if nobody asks. */
static void loss(Tape *t, const Linear *head, Tensor *x, const int32_t *targets)
{
    head_loss(t, head, x, targets);
    if (t->pass.training)
        return;

    Matrix logits = head_logits(t, head, x);
    if (t->pass.class_logits)
        *t->pass.class_logits = logits;
}

const Objective classification_objective = {
    .model_kind = &classifier_kind,
    .row_kind = row_kind,
    .has_labels = true,
    .row_extent = extent,
    .row_token = token,
    .answer_token = answer_token,
    .loss = loss,
};
