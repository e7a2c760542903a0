/* A folder's config.json on the first line and `model.config` on the second; either may be left out. */
#include "tests/fuzz/support/input.h"
#include "trainer/model/config.h"
#include "trainer/model/model.h"

/* Measuring a deep model is slow, and reads nothing more of its configuration. */
enum {
    MOST_MEASURED_WEIGHTS = 40
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static const Vocabulary vocabulary = {257, 256};
    static const TrainArgs args = {.do_train = true, .per_device_train_batch_size = 8, .per_device_eval_batch_size = 8};
    Text input = {(const char *)data, (const char *)data + bytes};
    g_autofree char *first = input_take_line(&input), *second = input_take_line(&input);
    g_autoptr(json_t) stored = json_loads(first, 0, NULL), overrides = json_loads(second, 0, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) config = model_config_resolve(stored, overrides, &vocabulary, &error);

    if (!accepted(config, error))
        return 0;

    /* A model that was saved must load as the same model. */
    g_autoptr(json_t) again = model_config_resolve(config, NULL, &vocabulary, NULL);
    g_assert_true(json_equal(again, config));
    g_assert_cmpint(model_parameters(config), >, 0);

    g_autoptr(Model) model = model_new(config);
    if (model->weights->len > MOST_MEASURED_WEIGHTS)
        return 0;

    int64_t tokens = 8 * MIN(model_max_length(config), 1024);
    g_autoptr(Tape) tape = model_measure(model, head_loss, &args, (BatchExtent){tokens, tokens}, false);
    g_assert_cmpint(tape->arena_bytes, >, 0);
    return 0;
}
