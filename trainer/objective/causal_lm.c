/* Next-token prediction. With `data.target`, only the answer that follows the prompt is scored. */
#include "trainer/objective/objective.h"

static RowKind row_kind(const DataSpec *data)
{
    return data->target ? ROWS_ANSWERED : ROWS_TEXT;
}

/* The last token is only a target: it predicts nothing, and no other token attends to it. */
static BatchExtent extent(Row row)
{
    return (BatchExtent){row.length - 1};
}

static BatchToken token(Row row, int position)
{
    int next = position + 1;

    return (BatchToken){row.ids[position], next >= row.split ? row.ids[next] : NO_TARGET};
}

const Objective causal_lm_objective = {
    .model_kind = &causal_lm_kind,
    .row_kind = row_kind,
    .row_extent = extent,
    .row_token = token,
    .loss = head_loss,
};
