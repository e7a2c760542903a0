/* Arguments that imply or exclude each other. */
#include "syncset/spec/spec.h"

#define ONE_SET "validation: v"
#define TWO_SETS "validation_sets: {in_domain: a, out: b}"
#define BEST "eval_steps: 5, load_best_model_at_end: true"

static SyncSet *read_spec(const char *data, const char *args, GError **error)
{
    g_autofree char *yaml = g_strdup_printf("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: a}, spec: {train: "
                                            "{model: {config: {}}, data: {train: text, %s}, args: {%s}}}}",
                                            data, args);
    g_autoptr(SyncSet) set = syncset_from_yaml(yaml, "/", error);

    return set ? codec_decode(&syncset_codec, set->json, error) : NULL;
}

static void test_best_metric(void)
{
    static const struct {
        const char *data, *args, *metric;
        bool greater_is_better;
    } cases[] = {
        {ONE_SET, BEST, "validation_loss", false},
        {ONE_SET, "metric_for_best_model: eval_accuracy", "validation_accuracy", true},
        {ONE_SET, "metric_for_best_model: perplexity", "validation_perplexity", false},
        {ONE_SET, BEST ", greater_is_better: true", "validation_loss", true},
        {"validation_sets: {out: b}", BEST, "out_loss", false},
        {TWO_SETS, "metric_for_best_model: eval_in_domain_loss", "in_domain_loss", false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(SyncSet) set = read_spec(cases[i].data, cases[i].args, NULL);
        const TrainArgs *args = &set->train->args;

        g_assert_cmpstr(args->metric_for_best_model, ==, cases[i].metric);
        g_assert_cmpint(args->greater_is_better, ==, cases[i].greater_is_better);
    }
}

static void test_refusals(void)
{
    static const struct {
        const char *data, *args, *message;
    } cases[] = {
        {"", BEST, "data.validation is missing"},
        {ONE_SET ", validation_fraction: 0.1", "", "give this or a set named \"validation\", not both"},
        {"", "eval_epochs: 2", "\"validation\" is missing"},
        {ONE_SET, "load_best_model_at_end: true", "give eval_strategy or eval_steps"},
        {ONE_SET, "metric_for_best_model: bleu", "there is no metric \"bleu\""},
        {TWO_SETS, BEST, "with several validation sets SET_loss"},
        {ONE_SET, "save_epochs: 2, save_steps: 5", "save_epochs: give this or save_steps, not both"},
        {ONE_SET, "eval_epochs: 2, evaluation_strategy: steps", "this needs eval_strategy \"epoch\", not \"steps\""},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(read_spec(cases[i].data, cases[i].args, &error));
        if (!strstr(error->message, cases[i].message))
            g_assert_cmpstr(error->message, ==, cases[i].message);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/train-rules/best-metric", test_best_metric);
    g_test_add_func("/train-rules/refusals", test_refusals);
    return g_test_run();
}
