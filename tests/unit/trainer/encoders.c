/* The configurations and the stored weights of RoBERTa, DistilBERT and ModernBERT. */
#include <math.h>

#include "tests/unit/trainer/data_scratch.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/model/adapter.h"
#include "trainer/model/config.h"
#include "trainer/model/origin.h"

#define ROBERTA "{'model_type': 'roberta', "
#define DISTILBERT "{'model_type': 'distilbert', "
#define MODERNBERT "{'model_type': 'modernbert', "
#define LOCAL "'sliding_attention'"
#define GLOBAL "'full_attention'"

/* Both are JSON with single quotes, or NULL. */
static json_t *resolve(const char *stored, const char *overrides, GError **error)
{
    g_autoptr(json_t) stored_json = json_loads(quoted(stored ?: ""), 0, NULL);
    g_autoptr(json_t) overrides_json = json_loads(quoted(overrides ?: ""), 0, NULL);

    return model_config_resolve(stored_json, overrides_json, &(Vocabulary){8, 7}, error);
}

/* The counts are Transformers', with two labels. */
static void test_published_sizes(void)
{
    static const struct {
        const char *stored;
        int64_t parameters, max_length, token_types;
    } cases[] = {
        {ROBERTA "'max_position_embeddings': 514, 'type_vocab_size': 1}", 124647170, 512, 1},
        {"{'model_type': 'xlm-roberta', 'vocab_size': 250002, 'max_position_embeddings': 514, 'type_vocab_size': 1}",
         278045186, 512, 1},
        {DISTILBERT "'type_vocab_size': 1}", 66955010, 512, 0},
        {MODERNBERT "'classifier_pooling': 'mean'}", 149606402, 8192, 0},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) config = resolve(cases[i].stored, NULL, NULL);

        g_assert_cmpint(model_parameters(config), ==, cases[i].parameters);
        g_assert_cmpint(model_max_length(config), ==, cases[i].max_length);
        g_assert_cmpint(model_token_types(config), ==, cases[i].token_types);
    }
}

static void test_refusals(void)
{
    static const char *const cases[][2] = {
        {ROBERTA "'pad_token_id': null}", "pad_token_id must be an id below vocab_size"},
        {ROBERTA "'max_position_embeddings': 2}", "max_position_embeddings (2) leaves no room for a token"},
        {DISTILBERT "'sinusoidal_pos_embds': true}", "sinusoidal_pos_embds is not supported"},
        {DISTILBERT "'hidden_size': 100}", "dim (100) must be a multiple of n_heads (12)"},
        {MODERNBERT "'hidden_size': 36}", "hidden_size / num_attention_heads must be even, not 3"},
        {MODERNBERT "'classifier_pooling': 'max'}", "classifier_pooling 'max' is not supported"},
        {MODERNBERT "'classifier_activation': 'mish'}", "classifier_activation 'mish' is not supported"},
        {MODERNBERT "'initializer_cutoff_factor': 1e-9}", "initializer_cutoff_factor must be at least 0.1"},
        {MODERNBERT "'layer_types': [" GLOBAL ", " LOCAL "]}", "a type for each of 22 layers"},
        {MODERNBERT "'rope_scaling': {'rope_type': 'linear', 'factor': 2}}", "only the rope_type default"},
        {MODERNBERT "'rope_parameters': {" GLOBAL ": {'rope_type': 'linear', 'factor': 2}}}",
         "only the rope_type default"},
        {MODERNBERT "'rope_parameters': {'rope_theta': 5}}", "rope_parameters may have only"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(resolve(NULL, cases[i][0], &error));
        assert_refusal(&error, SPIN_ERROR_INPUT, cases[i][1]);
    }
}

#define NEWER                                                                                                    \
    MODERNBERT "'num_hidden_layers': 3, 'layer_types': [" GLOBAL ", " LOCAL ", " GLOBAL "], 'rope_parameters': " \
               "{" GLOBAL ": {'rope_type': 'default', 'rope_theta': 5}, " LOCAL ": {'rope_theta': 7}}}"
#define OLDER(layers, period, local_base)                                                      \
    MODERNBERT "'num_hidden_layers': " #layers ", 'global_attn_every_n_layers': " #period ", " \
               "'global_rope_theta': 5, 'local_rope_theta': " #local_base "}"

static void test_modernbert_spellings(void)
{
    static const struct {
        const char *stored, *overrides, *same_as;
    } cases[] = {
        {NEWER, NULL, OLDER(3, 2, 7)},
        {NEWER, "{'num_hidden_layers': 6}", OLDER(6, 2, 7)},
        {NEWER, "{'global_attn_every_n_layers': 1, 'local_rope_theta': 9}", OLDER(3, 1, 9)},
        {OLDER(3, 3, 9), NEWER, OLDER(3, 2, 7)},
        {OLDER(3, 2, null), NULL, OLDER(3, 2, 5)},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) config = resolve(cases[i].stored, cases[i].overrides, NULL);
        g_autoptr(json_t) expected = resolve(cases[i].same_as, NULL, NULL);

        g_assert_true(json_equal(config, expected));
    }
}

static void test_what_changes_the_model(void)
{
    g_autoptr(json_t) roberta = resolve(ROBERTA "'pad_token_id': 1}", NULL, NULL);
    g_autoptr(json_t) shifted = resolve(ROBERTA "'pad_token_id': 2}", NULL, NULL);
    g_autoptr(json_t) modern = resolve(NEWER, NULL, NULL);
    g_autoptr(json_t) wider_start = resolve(NEWER, "{'initializer_cutoff_factor': 3}", NULL);

    g_assert_cmpstr(model_config_difference(roberta, shifted), ==, "pad_token_id");
    g_assert_null(model_config_difference(modern, wider_start));
}

static void test_a_head_is_saved_only_whole(void)
{
    g_autoptr(json_t) config = resolve(ROBERTA "'num_hidden_layers': 1}", NULL, NULL);
    g_autoptr(json_t) lora = json_pack("{s[s]}", "modules_to_save", "out_proj");
    g_autoptr(GError) error = NULL;

    g_assert_null(adapted_model_new(config, lora, QUANTIZATION_NONE, &error));
    assert_refusal(&error, SPIN_ERROR_INPUT, "takes in classifier.out_proj, but PEFT saves");
}

/* Stores zeros for the weights whose names start with `kept`, and for the `others`. */
static const char *store_part(const Model *model, const char *kept, const char *const *others)
{
    g_autoptr(GArray) tensors = g_array_new(false, false, sizeof(StoredTensor));
    int64_t elements = 0;

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *w = model_weight(model, i);
        StoredTensor tensor = {w->name,
                               "F32",
                               w->is_vector ? 1 : 2,
                               {w->is_vector ? w->columns : w->rows, w->columns},
                               weight_elements(w)};

        if (g_regex_match_simple(kept, w->name, G_REGEX_ANCHORED, 0))
            g_array_append_val(tensors, tensor);
    }
    for (; *others; others++)
        g_array_append_val(tensors, ((StoredTensor){*others, "F32", 1, {1}, 1}));
    for (guint i = 0; i < tensors->len; i++)
        elements += g_array_index(tensors, StoredTensor, i).elements;

    const char *path = in_scratch("model.safetensors");
    g_autofree float *zeros = g_new0(float, elements);
    g_autoptr(SafetensorsWriter) writer =
        safetensors_writer_new(path, (StoredTensor *)tensors->data, tensors->len, NULL);

    for (guint i = 0; i < tensors->len; i++)
        g_assert_true(safetensors_writer_add(writer, zeros, g_array_index(tensors, StoredTensor, i).elements, NULL));
    g_assert_true(safetensors_writer_finish(writer, &(Blob){0}, NULL));
    return path;
}

#define TINY "'vocab_size': 8, 'hidden_size': 8, 'num_hidden_layers': 1, 'num_attention_heads': 2, 'num_labels': 3}"

/* What a masked language model has beside its encoder gets no note. Each layer that it lacks gets one. */
static void test_stored_parts(void)
{
    static const struct {
        const char *config, *kept, *others[5], *new_layers;
        int64_t stored_labels;
    } cases[] = {
        {ROBERTA TINY,
         "roberta",
         {"lm_head.dense.weight", "lm_head.bias", "roberta.pooler.dense.bias", "roberta.embeddings.position_ids"},
         "classifier.dense classifier.out_proj "},
        {ROBERTA TINY, ".", {0}, "", 3},
        {DISTILBERT TINY,
         "distilbert",
         {"vocab_transform.weight", "vocab_layer_norm.bias", "vocab_projector.bias"},
         "pre_classifier classifier "},
        {DISTILBERT TINY, "distilbert|pre_", {0}, "classifier "},
        {MODERNBERT TINY, "model|head", {"decoder.bias", "decoder.weight"}, "classifier "},
        {MODERNBERT TINY, "model", {0}, "head.dense classifier "},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) config = resolve(cases[i].config, NULL, NULL);
        g_autoptr(Model) model = model_new(config);
        const char *paths[] = {store_part(model, cases[i].kept, cases[i].others), NULL};
        g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
        g_autoptr(GString) layers = g_string_new(NULL);

        g_assert_true(model_fit_weights(config, NULL, paths, NULL, notes, NULL));
        FOR_EACH (char, note, notes)
            g_string_append(layers, note + strlen("model: "));
        g_string_replace(layers, "starts at random, because the stored model has none", "", 0);
        g_assert_cmpstr(layers->str, ==, cases[i].new_layers);
        g_assert_cmpint(model_stored_label_count(config, paths), ==, cases[i].stored_labels);
    }
}

/* A normal distribution that is cut at two deviations keeps 0.88 of its own; one that is clamped there keeps 0.96. */
static void test_modernbert_starts_truncated(void)
{
    g_autoptr(json_t) config = resolve(NULL, MODERNBERT "'hidden_size': 192, 'num_hidden_layers': 8}", NULL);
    g_autoptr(Model) model = model_new(config);
    g_autoptr(Device) cpu = cpu_host_open(1, NULL);

    for (size_t i = 0; i < 4; i++) {
        const Weight *w = model_weight(model, i);
        double deviation = g_str_has_suffix(w->name, ".Wo.weight") ? 0.02 / 4 : 0.02, squares = 0;
        g_autofree float *values = g_new(float, weight_elements(w)), *last_row = g_new(float, w->columns);

        g_assert_true(origin_read(&(Origin){0}, cpu, w, 0, w->rows, values, NULL));
        g_assert_true(origin_read(&(Origin){0}, cpu, w, w->rows - 1, 1, last_row, NULL));
        g_assert_cmpmem(last_row, w->columns * sizeof(float), values + (w->rows - 1) * w->columns,
                        w->columns * sizeof(float));
        for (int64_t k = 0; k < weight_elements(w); k++) {
            double draw = (values[k] - w->is_vector) / deviation;

            g_assert_cmpfloat(fabs(draw), <=, 2.000001);
            squares += draw * draw;
        }
        g_assert_cmpfloat_with_epsilon(sqrt(squares / weight_elements(w)), w->is_vector ? 0 : 0.88, 0.03);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/encoders/published-sizes", test_published_sizes);
    g_test_add_func("/encoders/refusals", test_refusals);
    g_test_add_func("/encoders/modernbert-spellings", test_modernbert_spellings);
    g_test_add_func("/encoders/what-changes-the-model", test_what_changes_the_model);
    g_test_add_func("/encoders/a-head-is-saved-only-whole", test_a_head_is_saved_only_whole);
    g_test_add_func("/encoders/stored-parts", test_stored_parts);
    g_test_add_func("/encoders/modernbert-starts-truncated", test_modernbert_starts_truncated);
    return g_test_run();
}
