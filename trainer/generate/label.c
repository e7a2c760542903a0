/* A classifier's label and probabilities for one text or pair. */
#include <math.h>

#include "trainer/generate/generate.h"
#include "trainer/generate/predictor.h"
#include "trainer/generate/prompt.h"
#include "trainer/model/config.h"

static json_t *describe(const json_t *config, const GArray *prompt, const float *logits, int32_t count)
{
    g_auto(GStrv) names = model_label_names(config);
    json_t *probabilities = json_object(), *label = NULL;
    int32_t best = 0;
    double total = 0;

    for (int32_t i = 0; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    for (int32_t i = 0; i < count; i++)
        total += exp((double)logits[i] - logits[best]);
    for (int32_t i = 0; i < count; i++) {
        g_autofree char *name = names ? g_strdup(names[i]) : g_strdup_printf("LABEL_%d", i);

        json_object_set_new(probabilities, name, json_real(exp((double)logits[i] - logits[best]) / total));
        label = i == best ? json_string(name) : label;
    }
    return json_pack("{s:o, s:i, s:o, s:o}", "label", label, "label_id", best, "probabilities", probabilities,
                     "prompt_ids", ids_to_json(prompt));
}

static bool check_prompt(const json_t *config, const GArray *ids, int type_zero, GError **error)
{
    if (ids->len == 0)
        return fail(error, SPIN_ERROR_INPUT, "the prompt has no tokens");
    return type_zero == (int)ids->len || json_get_int(config, "type_vocab_size") > 1 ||
           fail(error, SPIN_ERROR_INPUT, "this model's type_vocab_size is 1, so it takes no second text");
}

json_t *generate_label(const LoadedModel *loaded, Device *device, const char *text, const char *text_pair,
                       GError **error)
{
    int type_zero;
    g_autoptr(GArray) ids = prompt_encode(loaded, text, text_pair, &type_zero, error);

    if (!ids || !check_prompt(loaded->config, ids, type_zero, error))
        return NULL;

    g_autofree int32_t *types = g_new(int32_t, ids->len);

    for (int i = 0; i < (int)ids->len; i++)
        types[i] = i >= type_zero;

    g_autoptr(Predictor) predictor =
        predictor_new(loaded->model, (Prompt){(int32_t *)ids->data, types, (int32_t)ids->len}, 0);
    g_autoptr(Parameters) parameters = loaded_model_place(loaded, predictor_tape(predictor), device, error);
    const float *logits =
        parameters && predictor_attach(predictor, device, error) ? predictor_read_prompt(predictor, 0, error) : NULL;

    return logits ? describe(loaded->config, ids, logits, predictor_choices(predictor)) : NULL;
}
