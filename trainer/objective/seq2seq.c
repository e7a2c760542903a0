/* The encoder reads the text, and the decoder predicts the target from the target's earlier tokens. */
#include "trainer/objective/objective.h"

static RowKind row_kind(const DataSpec *data)
{
    return ROWS_TRANSLATED;
}

static BatchExtent extent(Row row)
{
    return (BatchExtent){row.split, row.length - row.split};
}

static BatchToken token(Row row, int position)
{
    return (BatchToken){row.ids[position], NO_TARGET};
}

static BatchToken answer_token(Row row, int position, AnswerContext context)
{
    const int32_t *targets = row.ids + row.split;

    return (BatchToken){position == 0 ? context.decoder_start : targets[position - 1], targets[position]};
}

const Objective seq2seq_objective = {
    .model_kind = &seq2seq_lm_kind,
    .row_kind = row_kind,
    .row_extent = extent,
    .row_token = token,
    .answer_token = answer_token,
    .loss = head_loss,
};
