/* Direct preference optimization: of a prompt's two answers, the chosen one is to gain on the rejected one. */
#include "trainer/objective/objective.h"
#include "trainer/ops/pairs.h"

static RowKind row_kind(const DataSpec *data)
{
    return ROWS_PAIRED;
}

static BatchExtent extent(Row example)
{
    return causal_lm_objective.row_extent(example);
}

static BatchToken token(Row example, int position)
{
    return causal_lm_objective.row_token(example, position);
}

const Objective dpo_objective = {
    .model_kind = &causal_lm_kind,
    .row_kind = row_kind,
    .row_extent = extent,
    .row_token = token,
    .loss = preference_loss,
};
