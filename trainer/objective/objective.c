#include "trainer/objective/objective.h"

#include "trainer/model/config.h"
#include "trainer/model/model.h"

static const Objective *const objectives[] = {
    [TASK_CAUSAL_LM] = &causal_lm_objective,
    [TASK_SEQ2SEQ] = &seq2seq_objective,
    [TASK_CLASSIFICATION] = &classification_objective,
    [TASK_DPO] = &dpo_objective,
};

const Objective *objective_of(const TrainSpec *spec)
{
    return objectives[spec->task];
}

bool objective_check_model(const TrainSpec *spec, const json_t *config, GError **error)
{
    const Objective *objective = objective_of(spec);
    const Family *family = model_family(config);

    if (model_kind(config) == objective->model_kind)
        return true;

    g_autofree char *others = family_names(objective->model_kind);
    return fail(
        error, SPIN_ERROR_INPUT,
        "train.task is %s, but a %s model is for %s; set train.task to that, or use a model whose model_type is: %s",
        task_names[spec->task], family->model_type, task_names[family->kind->task], others);
}
