#include "trainer/model/adapted_tables.h"

#include "trainer/model/families/declare.h"
#include "trainer/model/module_names.h"

#define INDICES "lora." TRAINED_TOKENS_KEY

/* What the settings ask of the two tables. */
typedef struct {
    const ModelKind *kind;
    bool is_tied;                  /* in the base */
    bool saves_tokens, saves_head; /* through `modules_to_save` */
    bool saves_both_as_one;        /* through `ensure_weight_tying` too */
    json_t *token_ids, *head_ids;  /* the rows that train; NULL for none */
    const char *unknown_module;    /* a key of the indices that names neither */
} Tables;

Weight *model_find_weight(const Model *model, const char *name)
{
    for (size_t i = 0; i < model->weights->len; i++)
        if (g_str_equal(model_weight(model, i)->name, name))
            return model_weight(model, i);
    return NULL;
}

static json_t *unless_empty(json_t *ids)
{
    return json_is_array(ids) && !json_array_size(ids) ? NULL : ids;
}

static Tables tables_of(const Model *model, const json_t *config, const LoraSpec *lora)
{
    g_autofree char *embeddings = module_of(model_tokens(model));
    const ModelKind *kind = model->kind;
    json_t *indices = lora->trainable_token_indices, *ids;
    const char *module;
    Tables tables = {kind, !kind->is_classifier && json_get_bool(config, "tie_word_embeddings"),
                     any_name(lora->modules_to_save, embeddings, lies_in),
                     !kind->is_classifier && any_name(lora->modules_to_save, OUTPUT_HEAD, lies_in),
                     .token_ids = json_is_object(indices) ? NULL : unless_empty(indices)};

    /* PEFT keeps the tie only for tables of these two names. */
    tables.saves_both_as_one = tables.is_tied && lora->ensure_weight_tying &&
                               (tables.saves_head || (tables.saves_tokens && has_tail(embeddings, "embed_tokens")));
    json_object_foreach (indices, module, ids)
        if (has_tail(embeddings, module))
            tables.token_ids = unless_empty(ids);
        else if (!kind->is_classifier && g_str_equal(module, OUTPUT_HEAD))
            tables.head_ids = unless_empty(ids);
        else
            tables.unknown_module = module;
    return tables;
}

static bool head_has_other_ids(const Tables *tables)
{
    return tables->head_ids && !json_equal(tables->head_ids, tables->token_ids);
}

static bool unties(const Tables *tables)
{
    return tables->is_tied && !tables->saves_both_as_one &&
           (tables->saves_tokens || tables->saves_head || head_has_other_ids(tables));
}

/* Transformers 5 calls every T5 tied, even one with a head of its own. */
static bool shares_rows(const Tables *tables, bool peft_ties)
{
    return (peft_ties || tables->kind->is_encoder_decoder) && tables->token_ids && !head_has_other_ids(tables);
}

Model *adapted_tables_base_new(const json_t *config, const LoraSpec *lora)
{
    g_autoptr(Model) tied = model_new(config);
    Tables tables = tables_of(tied, config, lora);

    if (!unties(&tables))
        return g_steal_pointer(&tied);

    g_autoptr(json_t) untied_config = json_deep_copy(config);
    json_object_set_new(untied_config, "tie_word_embeddings", json_false());

    Model *untied = model_new(untied_config);
    model_find_weight(untied, LANGUAGE_HEAD)->copy_of = model_tokens(untied);
    return untied;
}

bool adapted_tables_are_untied(const Model *model)
{
    const Weight *head = model_find_weight(model, LANGUAGE_HEAD);

    return head && head->copy_of;
}

static bool check_tables(const Tables *tables, const char *embeddings, const LoraSpec *lora, GError **error)
{
    bool shares = shares_rows(tables, tables->is_tied);

    if (tables->unknown_module)
        return fail(error, SPIN_ERROR_INPUT, INDICES ": \"%.80s\" is no table of tokens; the model has %s%s",
                    tables->unknown_module, embeddings, tables->kind->is_classifier ? "" : " and " OUTPUT_HEAD);
    if ((tables->saves_tokens && tables->token_ids) ||
        ((tables->saves_head || tables->saves_both_as_one) && (tables->head_ids || shares)))
        return fail(error, SPIN_ERROR_INPUT,
                    INDICES " trains rows of %s, which modules_to_save trains whole; keep one of the two",
                    tables->saves_tokens && tables->token_ids ? embeddings : OUTPUT_HEAD);
    if (tables->kind->is_encoder_decoder && tables->saves_tokens && !tables->saves_both_as_one)
        return fail(error, SPIN_ERROR_INPUT,
                    "lora.modules_to_save: PEFT would train a copy of %s that the encoder and the decoder never read; "
                    "trainable_token_indices trains rows of it",
                    embeddings);
    return !tables->token_ids || shares ||
           !(tables->kind->is_encoder_decoder || (tables->is_tied && lora->ensure_weight_tying)) ||
           fail(error, SPIN_ERROR_INPUT, INDICES ": %s and " OUTPUT_HEAD " are tied, so they need the same ids",
                embeddings);
}

static bool check_ids(const json_t *ids, int64_t rows, GError **error)
{
    g_autofree bool *is_listed = g_new0(bool, rows);
    json_t *id;
    size_t i;

    json_array_foreach (ids, i, id) {
        json_int_t row = json_integer_value(id);

        if (row >= rows)
            return fail(error, SPIN_ERROR_INPUT, INDICES ": %lld is not a token's id, from 0 to %" G_GINT64_FORMAT, row,
                        rows - 1);
        if (is_listed[row])
            return fail(error, SPIN_ERROR_INPUT, INDICES ": %lld is given twice", row);
        is_listed[row] = true;
    }
    return true;
}

static void attach_rows(Weight *table, Weight *values, const json_t *ids)
{
    TrainedRows *trained = &table->trained_rows;

    *trained = (TrainedRows){values, g_new(int32_t, values->rows), g_new(int32_t, table->rows)};
    for (int64_t id = 0; id < table->rows; id++)
        trained->slots[id] = (int32_t)values->rows;
    for (int32_t slot = 0; slot < values->rows; slot++) {
        int32_t id = trained->ids[slot] = (int32_t)json_integer_value(json_array_get(ids, slot));

        if (!table->has_padding_row || id != table->padding_row)
            trained->slots[id] = slot;
    }
}

static void declare_rows(Model *model, Weight *table, const json_t *ids)
{
    g_autofree char *module = module_of(table);
    char *name = g_strconcat(module, "." TRAINED_ROWS_NAME, NULL);
    Weight values = {.rows = (int64_t)json_array_size(ids),
                     .columns = table->columns,
                     .copy_of = table,
                     .adapter_key = g_strconcat(ADAPTER_KEY_PREFIX, name, NULL)};

    attach_rows(table, declare_weight(model, name, values), ids);
}

bool adapted_tables_declare(Model *model, const json_t *config, const LoraSpec *lora, GError **error)
{
    Weight *tokens = model_tokens(model), *head = model_find_weight(model, LANGUAGE_HEAD);
    g_autofree char *embeddings = module_of(tokens);
    Tables tables = tables_of(model, config, lora);

    if (!check_ids(tables.token_ids, tokens->rows, error) || !check_ids(tables.head_ids, tokens->rows, error) ||
        !check_tables(&tables, embeddings, lora, error))
        return false;
    tokens->is_frozen &= !tables.saves_both_as_one;
    if (tables.token_ids)
        declare_rows(model, tokens, tables.token_ids);
    if (head && shares_rows(&tables, tables.is_tied))
        attach_rows(head, tokens->trained_rows.values, tables.token_ids);
    else if (head && tables.head_ids)
        declare_rows(model, head, tables.head_ids);
    return true;
}

/* Takes the lists, each of which may be NULL. */
static json_t *pack_indices(const Model *model, json_t *token_ids, json_t *head_ids)
{
    g_autofree char *embeddings = module_of(model_tokens(model));

    return head_ids ? json_pack("{so* so}", embeddings, token_ids, OUTPUT_HEAD, head_ids) : token_ids;
}

/* Returns NULL unless the table has rows of its own. */
static json_t *own_ids(const Weight *table)
{
    const Weight *values = table ? table->trained_rows.values : NULL;
    json_t *ids = values && values->copy_of == table ? json_array() : NULL;

    for (int64_t i = 0; ids && i < values->rows; i++)
        json_array_append_new(ids, json_integer(table->trained_rows.ids[i]));
    return ids;
}

void adapted_tables_describe(const Model *model, json_t *adapter_config)
{
    json_t *indices =
        pack_indices(model, own_ids(model_tokens(model)), own_ids(model_find_weight(model, LANGUAGE_HEAD)));

    json_object_del(adapter_config, TRAINED_TOKENS_KEY);
    if (indices)
        json_object_set_new(adapter_config, TRAINED_TOKENS_KEY, indices);
}

/* Returns NULL for no ids. */
static json_t *joined(json_t *own, const json_t *added)
{
    g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
    g_autoptr(json_t) ids = json_array();
    const json_t *lists[] = {own, added};
    json_t *id;
    size_t i;

    for (size_t k = 0; k < G_N_ELEMENTS(lists); k++)
        json_array_foreach (lists[k], i, id)
            if (g_hash_table_add(listed, GINT_TO_POINTER(json_integer_value(id))))
                json_array_append(ids, id);
    return json_incref(unless_empty(ids));
}

json_t *adapted_tables_add_tokens(const json_t *config, const LoraSpec *lora, const json_t *ids, bool peft_ties)
{
    g_autoptr(Model) model = model_new(config);
    Tables tables = tables_of(model, config, lora);
    bool is_one_table = tables.is_tied && !unties(&tables);

    /* PEFT would put the embeddings' rows into any head that it takes for tied, so such a head gets rows alone. */
    peft_ties = !tables.kind->is_classifier && (peft_ties || tables.kind->is_encoder_decoder);
    bool shares = is_one_table || shares_rows(&tables, tables.is_tied);
    bool to_tokens = !tables.saves_tokens && !tables.saves_both_as_one && (shares || tables.token_ids || !peft_ties);
    bool to_head = !tables.saves_head && !tables.kind->is_classifier;

    return pack_indices(model, joined(tables.token_ids, to_tokens ? ids : NULL),
                        shares ? NULL : joined(tables.head_ids, to_head ? ids : NULL));
}
