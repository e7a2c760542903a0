#include "trainer/model/families/declare.h"

#include "trainer/model/families/labels.h"

Weight *declare_weight(Model *model, char *name, Weight weight)
{
    weight.name = name;
    weight.index = model->weights->len;
    g_ptr_array_add(model->weights, g_memdup2(&weight, sizeof weight));
    return model_weight(model, model->weights->len - 1);
}

static Weight *declare_vector(Model *model, char *name, int64_t length, float value)
{
    return declare_weight(model, name, (Weight){.rows = 1, .columns = length, .is_vector = true, .mean = value});
}

Weight *declare_table(Model *model, const char *name, int64_t rows, int64_t columns, RowMeaning meaning,
                      float deviation)
{
    return declare_weight(model, g_strdup(name),
                          (Weight){.rows = rows, .columns = columns, .row_meaning = meaning, .deviation = deviation});
}

void declare_padding_row(Weight *table, const json_t *config)
{
    const json_t *id = json_object_get(config, "pad_token_id");

    table->has_padding_row = json_is_integer(id);
    table->padding_row = (json_integer_value(id) + table->rows) % table->rows;
}

/* Takes the name of the layer. */
static Linear declare_layer(Model *model, char *name, Weight weight, bool transposed, bool has_bias)
{
    g_autofree char *layer = name;
    Linear linear = {.weight = declare_weight(model, g_strconcat(layer, ".weight", NULL), weight),
                     .transposed = transposed};

    if (has_bias)
        linear.bias =
            declare_vector(model, g_strconcat(layer, ".bias", NULL), transposed ? weight.rows : weight.columns, 0);
    return linear;
}

Linear declare_linear(Model *model, const char *scope, const char *name, int64_t in, int64_t out, float deviation,
                      bool has_bias)
{
    Weight weight = {.rows = out, .columns = in, .role = ROLE_LINEAR_OUT_IN, .deviation = deviation};

    return declare_layer(model, g_strconcat(scope, ".", name, NULL), weight, true, has_bias);
}

Linear declare_conv1d(Model *model, const char *scope, const char *name, int64_t in, int64_t out, float deviation)
{
    Weight weight = {.rows = in, .columns = out, .role = ROLE_LINEAR_IN_OUT, .deviation = deviation};

    return declare_layer(model, g_strconcat(scope, ".", name, NULL), weight, false, true);
}

Linear declare_language_head(Model *model, const json_t *config, Weight *tokens)
{
    if (model->kind->is_classifier) {
        Weight score = {.rows = model_label_count(config) ?: 2,
                        .columns = tokens->columns,
                        .is_task_head = true,
                        .deviation = tokens->deviation};

        return declare_layer(model, g_strdup("score"), score, true, false);
    }

    Weight *weight =
        json_get_bool(config, "tie_word_embeddings")
            ? tokens
            : declare_table(model, LANGUAGE_HEAD, tokens->rows, tokens->columns, ROWS_VOCABULARY, tokens->deviation);

    return (Linear){.weight = weight, .transposed = true};
}

Linear declare_task_head(Model *model, const char *name, int64_t in, int64_t out, float deviation)
{
    Linear head =
        declare_layer(model, g_strdup(name), (Weight){.rows = out, .columns = in, .deviation = deviation}, true, true);

    head.weight->is_task_head = head.bias->is_task_head = true;
    return head;
}

Norm declare_rms_norm(Model *model, const char *scope, const char *name, int64_t width, float epsilon)
{
    return (Norm){declare_vector(model, g_strdup_printf("%s.%s.weight", scope, name), width, 1), NULL, epsilon};
}

Norm declare_norm(Model *model, const char *scope, const char *name, int64_t width, float epsilon)
{
    Norm norm = declare_rms_norm(model, scope, name, width, epsilon);

    norm.subtracts_mean = true;
    norm.bias = declare_vector(model, g_strdup_printf("%s.%s.bias", scope, name), width, 0);
    return norm;
}
