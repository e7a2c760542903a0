/* Finds the tokens that an adapter's base cannot have learned, whose rows therefore train beside the adapter. */
#include <math.h>

#include "syncset/base/file_set.h"
#include "trainer/data/rows.h"
#include "trainer/model/adapted_tables.h"
#include "trainer/model/module_names.h"
#include "trainer/model/pretrained.h"
#include "trainer/prepare/preparation.h"

/*
 * Pretraining moves the rows of all tokens that it never sees alike, or lets them decay to zero. So such a row is
 * within this share of its own length from another. SmolLM2's <|im_end|> is at 0.014, and at 0.14 in its chat model.
 */
#define TWIN_DISTANCE 0.05
#define ZERO_LENGTH 1e-6
#define READ_AT_ONCE (1 << 20)
#define MOST_NAMED 6

/* What is known of an id. */
enum {
    TOKEN_IN_DATA = 1,
    TOKEN_SCORED = 2, /* in a row with marks, such as a conversation */
    TOKEN_ADDED = 4,
    TOKEN_UNTRAINED = 8,
    TOKEN_OF_NEW_FORMAT = 16,
};

typedef struct {
    const Preparation *work;
    int64_t count;
    uint8_t *flags; /* by id */
} Tokens;

static bool mark_rows(const Tokens *tokens, const char *checksum, GError **error)
{
    g_autofree char *path = g_build_filename(tokens->work->blob_folder, checksum, NULL);
    g_autoptr(RowFile) file = row_file_open(path, error);

    for (int64_t i = 0; file && i < row_file_count(file); i++) {
        Row row = row_file_row(file, i);

        for (int k = 0; k < row.length; k++)
            tokens->flags[row.ids[k]] |= TOKEN_IN_DATA | (row.marks && row.marks[k] == MARK_SCORED ? TOKEN_SCORED : 0);
    }
    return file != NULL;
}

/* The validation rows count too, so that a job has the same tensors once it only evaluates. */
static bool mark_data(const Tokens *tokens, GError **error)
{
    FOR_FILES (file, tokens->work->result->inputs)
        if ((g_str_equal(file.name, INPUT_TRAIN) || g_str_has_prefix(file.name, INPUT_VALIDATION "/")) &&
            !mark_rows(tokens, file.checksum, error))
            return false;
    return true;
}

static bool is_within(const float *row, const float *other, int64_t columns, double squared_distance)
{
    for (int64_t i = 0; i < columns && squared_distance >= 0; i++)
        squared_distance -= (row[i] - other[i]) * (row[i] - other[i]);
    return squared_distance >= 0;
}

typedef struct {
    int64_t id;
    double squared_reach;
    float row[];
} Suspect;

/* Reads the row of each of the tokenizer's added tokens that the data has. */
static bool read_suspects(const Tokens *tokens, const Pretrained *pretrained, const Weight *table, GPtrArray *suspects,
                          GError **error)
{
    json_t *entry;
    size_t index;

    json_array_foreach (tokens->work->tokenizer->added_tokens, index, entry) {
        int64_t id = json_get_int(entry, "id");
        double squares = 0;

        if ((tokens->flags[id] & ~TOKEN_SCORED) != TOKEN_IN_DATA)
            continue;

        Suspect *suspect = g_malloc(sizeof(Suspect) + table->columns * sizeof(float));
        g_ptr_array_add(suspects, suspect);
        if (!pretrained_read(pretrained, table, id, 1, suspect->row, error))
            return false;
        for (int64_t i = 0; i < table->columns; i++)
            squares += (double)suspect->row[i] * suspect->row[i];
        suspect->id = id;
        suspect->squared_reach = squares * TWIN_DISTANCE * TWIN_DISTANCE;
        if (sqrt(squares) < ZERO_LENGTH)
            tokens->flags[id] |= TOKEN_UNTRAINED;
    }
    return true;
}

static bool mark_untrained(const Tokens *tokens, const Pretrained *pretrained, const Weight *table, GError **error)
{
    int64_t columns = table->columns, at_once = MAX(READ_AT_ONCE / columns, 1),
            end = pretrained_rows(pretrained, table);
    g_autoptr(GPtrArray) suspects = g_ptr_array_new_with_free_func(g_free);
    g_autofree float *values = g_new(float, at_once *columns);

    if (!read_suspects(tokens, pretrained, table, suspects, error))
        return false;
    for (int64_t first = 0; suspects->len > 0 && first < end; first += at_once) {
        int64_t rows = MIN(at_once, end - first);

        if (!pretrained_read(pretrained, table, first, rows, values, error))
            return false;
        FOR_EACH (Suspect, suspect, suspects)
            for (int64_t row = 0; row < rows && !(tokens->flags[suspect->id] & TOKEN_UNTRAINED); row++)
                if (first + row != suspect->id &&
                    is_within(suspect->row, values + row * columns, columns, suspect->squared_reach))
                    tokens->flags[suspect->id] |= TOKEN_UNTRAINED;
    }
    return true;
}

static bool has_id(const json_t *one_or_list, int64_t id)
{
    for (size_t i = 0; i < MAX(json_array_size(one_or_list), 1); i++) {
        const json_t *listed = json_array_get(one_or_list, i) ?: one_or_list;

        if (json_is_integer(listed) && json_integer_value(listed) == id)
            return true;
    }
    return false;
}

/* Weights do not always show it, but a base that stops at none of the turns' special tokens never saw their format. */
static void mark_new_format(const Tokens *tokens)
{
    const Preparation *work = tokens->work;
    const json_t *config = work->adapter.base_config, *generation = work->adapter.base_generation;
    bool ends_turns = false;
    json_t *entry;
    size_t index;

    json_array_foreach (work->tokenizer->added_tokens, index, entry) {
        int64_t id = json_get_int(entry, "id");

        if (!(tokens->flags[id] & TOKEN_SCORED) || id == tokenizer_unknown_id(work->tokenizer->tokenizer))
            continue;
        if (has_id(json_object_get(config, "eos_token_id"), id) ||
            has_id(json_object_get(generation, "eos_token_id"), id))
            return;
        ends_turns |= json_get_bool(entry, "special");
    }
    json_array_foreach (work->tokenizer->added_tokens, index, entry) {
        int64_t id = json_get_int(entry, "id");

        if (ends_turns && json_get_bool(entry, "special") && (tokens->flags[id] & ~TOKEN_SCORED) == TOKEN_IN_DATA &&
            id != tokenizer_unknown_id(work->tokenizer->tokenizer) &&
            !has_id(json_object_get(config, "bos_token_id"), id))
            tokens->flags[id] |= TOKEN_OF_NEW_FORMAT;
    }
}

static bool mark_new_tokens(const Tokens *tokens, GError **error)
{
    const Preparation *work = tokens->work;
    g_autoptr(Model) base = model_new(work->config);
    g_autoptr(Pretrained) pretrained = pretrained_open(base, (const char *const *)work->weights, error);

    if (!pretrained || !mark_data(tokens, error))
        return false;

    /* An adapter to start from may have grown the table before. */
    int64_t stored = pretrained_rows(pretrained, model_tokens(base)), size = tokenizer_size(work->tokenizer->tokenizer);
    for (int64_t id = MIN(work->first_added_token, stored); id < tokens->count; id++)
        if (id < size || (id >= stored && work->adapter.start.lora))
            tokens->flags[id] |= TOKEN_ADDED;
    for (size_t i = 0; i < base->weights->len; i++)
        if (model_weight(base, i)->row_meaning == ROWS_VOCABULARY &&
            !mark_untrained(tokens, pretrained, model_weight(base, i), error))
            return false;
    mark_new_format(tokens);
    return true;
}

static char *name_token(const Tokens *tokens, int64_t id)
{
    json_t *entry;
    size_t index;

    json_array_foreach (tokens->work->tokenizer->added_tokens, index, entry)
        if (json_get_int(entry, "id") == id)
            return json_to_line(json_object_get(entry, "content"));
    return g_strdup_printf("id %" G_GINT64_FORMAT, id);
}

static void note_tokens(const Tokens *tokens, uint8_t flag, const char *reason)
{
    g_autoptr(GString) names = g_string_new(NULL);
    int count = 0;

    for (int64_t id = 0; id < tokens->count; id++)
        if (tokens->flags[id] & flag && count++ < MOST_NAMED) {
            g_autofree char *name = name_token(tokens, id);

            g_string_append_printf(names, "%s%s", names->len ? ", " : "", name);
        }
    if (count > MOST_NAMED)
        g_string_append_printf(names, " and %d more", count - MOST_NAMED);
    if (count > 0)
        g_ptr_array_add(
            tokens->work->result->notes,
            g_strdup_printf("lora: the embedding%s of %s train%s too, since %s; lora.trainable_token_indices "
                            "chooses others, or with [] none",
                            count > 1 ? "s" : "", names->str, count > 1 ? "" : "s", reason));
}

/* PEFT cannot give rows to embeddings whose tied head trains whole. */
static void note_if_embeddings_stay_frozen(const Preparation *work, const LoraSpec *lora)
{
    g_autoptr(Model) base = model_new(work->config);
    g_autofree char *embeddings = module_of(model_tokens(base));

    if (base->kind->is_causal && !any_name(lora->modules_to_save, embeddings, lies_in))
        g_ptr_array_add(work->result->notes,
                        g_strdup_printf("lora: new tokens train in " OUTPUT_HEAD " alone; to train their embeddings "
                                        "too, add %s to lora.modules_to_save, or take " OUTPUT_HEAD " out of it",
                                        embeddings));
}

static bool add_new_tokens(Preparation *work, GError **error)
{
    int64_t count = json_get_int(work->config, "vocab_size");
    g_autofree uint8_t *flags = g_new0(uint8_t, count);
    Tokens tokens = {work, count, flags};
    g_autoptr(json_t) ids = json_array();

    if (!mark_new_tokens(&tokens, error))
        return false;
    for (int64_t id = 0; id < count; id++)
        if (flags[id] & (TOKEN_ADDED | TOKEN_UNTRAINED | TOKEN_OF_NEW_FORMAT))
            json_array_append_new(ids, json_integer(id));

    LoraSpec lora = lora_spec_decode(work->result->lora);
    bool peft_ties = json_get_bool(work->adapter.base_config, "tie_word_embeddings");
    g_autoptr(json_t) indices = adapted_tables_add_tokens(work->config, &lora, ids, peft_ties);

    if (!indices && json_array_size(ids) > 0 && work->spec.args.do_train)
        note_if_embeddings_stay_frozen(work, &lora);
    if (!indices || json_equal(indices, lora.trainable_token_indices))
        return true;
    json_object_set(work->result->lora, TRAINED_TOKENS_KEY, indices);
    if (work->spec.args.do_train) {
        note_tokens(&tokens, TOKEN_ADDED, "the base has no such token");
        note_tokens(&tokens, TOKEN_UNTRAINED, "the base's weights show next to no training there");
        note_tokens(&tokens, TOKEN_OF_NEW_FORMAT, "the base does not end its turns as this data does");
    }
    return true;
}

bool preparation_choose_trained_tokens(Preparation *work, GError **error)
{
    return !work->result->lora || !work->weights || json_object_get(work->spec.lora, TRAINED_TOKENS_KEY) ||
           add_new_tokens(work, error);
}
