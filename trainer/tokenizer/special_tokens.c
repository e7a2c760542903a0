#include "trainer/tokenizer/special_tokens.h"

#include <inttypes.h>

#include "syncset/base/suggest.h"

/* Transformers 5 reads both names, and 4 only the first. */
#define LIST_ROLE "additional_special_tokens"
#define NEW_LIST_ROLE "extra_special_tokens"

enum {
    MAX_LISTED_TOKENS = 4096,
};

static const char *const roles[] = {"bos_token", "eos_token",  "unk_token", "sep_token",   "pad_token",
                                    "cls_token", "mask_token", LIST_ROLE,   NEW_LIST_ROLE, NULL};

/* Its entry among the added tokens, which is made if need be. */
static json_t *find_entry(json_t *definition, const json_t *vocabulary, const char *content)
{
    json_int_t next_id = (json_int_t)json_object_size(vocabulary);
    json_t *entry;
    size_t index;

    if (!json_object_get(definition, "added_tokens"))
        json_object_set_new(definition, "added_tokens", json_array());
    json_array_foreach (json_object_get(definition, "added_tokens"), index, entry) {
        if (g_str_equal(json_get_string(entry, "content"), content))
            return entry;
        next_id = MAX(next_id, json_get_int(entry, "id") + 1);
    }
    entry = json_pack("{s:I, s:s}", "id",
                      json_object_get(vocabulary, content) ? json_get_int(vocabulary, content) : next_id, "content",
                      content);
    json_array_append_new(json_object_get(definition, "added_tokens"), entry);
    return entry;
}

static bool add_token(const TokenizerFiles *files, const char *role, const json_t *token, int64_t *id, GError **error)
{
    if (json_string_length(token) == 0)
        return fail(error, SPIN_ERROR_INPUT,
                    "tokenizer.special_tokens.%s: a token is text in quotes, such as \"[PAD]\", and is not empty",
                    role);

    json_t *entry = find_entry(files->definition, files->vocabulary, json_string_value(token));

    json_object_update_new(entry, json_pack("{s:b, s:b, s:b, s:b, s:b}", "single_word", false, "lstrip", false,
                                            "rstrip", false, "normalized", false, "special", true));
    *id = json_get_int(entry, "id");

    /* Where the configuration repeats the added tokens, Transformers trusts it over tokenizer.json. */
    g_autofree char *key = g_strdup_printf("%" PRId64, *id);
    g_autoptr(json_t) repeated = json_copy(entry);

    json_object_del(repeated, "id");
    json_object_set(json_object_get(files->config, "added_tokens_decoder"), key, repeated);
    return true;
}

static bool add_list(const TokenizerFiles *files, const char *role, json_t *tokens, GError **error)
{
    json_t *namers[] = {files->config, files->map};
    int64_t id;

    if (!json_is_array(tokens) || json_array_size(tokens) > MAX_LISTED_TOKENS)
        return fail(error, SPIN_ERROR_INPUT, "tokenizer.special_tokens.%s must be a list of up to %d tokens", role,
                    MAX_LISTED_TOKENS);
    for (size_t i = 0; i < json_array_size(tokens); i++)
        if (!add_token(files, role, json_array_get(tokens, i), &id, error))
            return false;
    for (size_t i = 0; json_array_size(tokens) && i < G_N_ELEMENTS(namers); i++) {
        json_object_set(namers[i], LIST_ROLE, tokens);
        if (json_is_array(json_object_get(namers[i], NEW_LIST_ROLE)))
            json_object_del(namers[i], NEW_LIST_ROLE);
    }
    return true;
}

static bool add_role(const TokenizerFiles *files, const char *role, json_t *value, json_t *ids, GError **error)
{
    int64_t id = 0;

    if (!g_strv_contains(roles, role)) {
        g_autofree char *hint = suggestion(role, roles);

        return fail(error, SPIN_ERROR_INPUT, "tokenizer.special_tokens: unknown role \"%.80s\"%s", role,
                    *hint ? hint : "; tokens without one are listed under " LIST_ROLE);
    }
    if (json_is_null(value))
        return true;
    if (g_str_has_suffix(role, "_tokens"))
        return add_list(files, role, value, error);
    if (!add_token(files, role, value, &id, error))
        return false;
    json_object_set(files->config, role, value);
    json_object_set(files->map, role, value);
    json_object_set_new(ids, role, json_integer(id));
    return true;
}

json_t *special_tokens_add(const TokenizerFiles *files, const json_t *by_role, GError **error)
{
    g_autoptr(json_t) ids = json_object();
    const char *role;
    json_t *value;

    if (json_object_get(by_role, LIST_ROLE) && json_object_get(by_role, NEW_LIST_ROLE)) {
        fail(error, SPIN_ERROR_INPUT,
             "tokenizer.special_tokens: " LIST_ROLE " and " NEW_LIST_ROLE " are one setting; keep one");
        return NULL;
    }
    json_object_foreach ((json_t *)by_role, role, value)
        if (!g_str_equal(role, LIST_ROLE) && !add_role(files, role, value, ids, error))
            return NULL;
    /* Transformers numbers the list last under this name, and in its place under the other. */
    value = json_object_get(by_role, LIST_ROLE);
    return !value || add_role(files, LIST_ROLE, value, ids, error) ? g_steal_pointer(&ids) : NULL;
}
