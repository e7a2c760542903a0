#include "trainer/tokenizer/special_tokens.h"

#include <inttypes.h>

#include "syncset/base/suggest.h"

/* Transformers 5 reads this name too, and 4 only LIST_ROLE. It may also hold roles of the model's own. */
#define NEW_LIST_ROLE "extra_special_tokens"
#define DECODER "added_tokens_decoder"

enum {
    MAX_LISTED_TOKENS = 4096,
};

static const char *const roles[] = {"bos_token", "eos_token",  "unk_token", "sep_token",   "pad_token",
                                    "cls_token", "mask_token", LIST_ROLE,   NEW_LIST_ROLE, NULL};
static const char *const flags[] = {"single_word", "lstrip", "rstrip", "normalized", "special"};

const char *token_content(const json_t *token)
{
    const char *content = json_is_object(token) ? json_get_string(token, "content") : json_string_value(token);

    return content && *content ? content : NULL;
}

json_t *added_token_find(const json_t *added_tokens, const char *content)
{
    json_t *entry;
    size_t index;

    json_array_foreach (added_tokens, index, entry)
        if (g_strcmp0(json_get_string(entry, "content"), content) == 0)
            return entry;
    return NULL;
}

void special_tokens_forget(json_t *json, const char *content)
{
    const char *key;
    json_t *value;
    void *next;

    for (size_t i = json_array_size(json); i-- > 0;)
        if (g_strcmp0(token_content(json_array_get(json, i)), content) == 0)
            json_array_remove(json, i);
    json_object_foreach_safe (json, next, key, value) {
        if (g_str_equal(key, content) || g_strcmp0(token_content(value), content) == 0)
            json_object_del(json, key);
        else
            special_tokens_forget(value, content);
    }
}

/* The added tokens by content, so that thousands of them can be looked up. */
typedef struct {
    const TokenizerFiles *files;
    json_t *entries;
    json_int_t next_id;
} Index;

static Index index_new(const TokenizerFiles *files)
{
    Index index = {files, json_object(), (json_int_t)json_object_size(files->vocabulary)};
    json_t *entry;
    size_t i;

    json_array_foreach (json_object_get(files->definition, "added_tokens"), i, entry) {
        json_object_set(index.entries, json_get_string(entry, "content"), entry);
        index.next_id = MAX(index.next_id, json_get_int(entry, "id") + 1);
    }
    return index;
}

static void index_clear(Index *index)
{
    json_decref(index->entries);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Index, index_clear)

static json_t *new_entry(Index *index, const char *content)
{
    json_t *definition = index->files->definition, *known = json_object_get(index->files->vocabulary, content);
    json_t *entry =
        json_pack("{s:I, s:s}", "id", known ? json_integer_value(known) : index->next_id++, "content", content);

    if (!json_object_get(definition, "added_tokens"))
        json_object_set_new(definition, "added_tokens", json_array());
    json_array_append_new(json_object_get(definition, "added_tokens"), entry);
    json_object_set(index->entries, content, entry);
    return entry;
}

/* Gives the token's entry, which is made if need be, the flags that `token` states. Returns its id. */
static int64_t put_token(Index *index, const json_t *token, bool is_special)
{
    json_t *entry = json_object_get(index->entries, token_content(token)) ?: new_entry(index, token_content(token));

    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        const json_t *stated = json_object_get(token, flags[i]);
        bool is_on = g_str_equal(flags[i], "special") ? is_special
                     : json_is_boolean(stated)        ? json_is_true(stated)
                                                      : g_str_equal(flags[i], "normalized") && !is_special;

        json_object_set(entry, flags[i], json_boolean(is_on));
    }
    return json_get_int(entry, "id");
}

/* The tokenizer's own files. */

static bool is_role(const char *key, const json_t *value)
{
    return g_str_has_suffix(key, "_token") && !g_str_has_prefix(key, "add_") && token_content(value);
}

/* Leaves every role a key of its own, and the list under the name that all releases read. */
static void flatten_roles(json_t *config)
{
    g_autoptr(json_t) extra = json_incref(json_object_get(config, NEW_LIST_ROLE));
    const char *role;
    json_t *token;

    if (json_array_size(extra) > 0)
        json_object_set(config, LIST_ROLE, extra);
    json_object_foreach (extra, role, token)
        if (is_role(role, token))
            json_object_set(config, role, token);
    json_object_del(config, NEW_LIST_ROLE);
}

void special_tokens_merge_map(json_t *config, json_t *map)
{
    const char *role;
    json_t *token;

    flatten_roles(config);
    if (json_object_get(config, DECODER))
        return;
    flatten_roles(map);
    json_object_foreach (map, role, token)
        if (g_str_has_suffix(role, "_token") ||
            (g_str_equal(role, LIST_ROLE) && !json_array_size(json_object_get(config, role))))
            json_object_set(config, role, token);
}

/* Returns the tokens that the configuration names, in the order in which Transformers adds them. */
static json_t *named_tokens(json_t *config)
{
    json_t *tokens = json_array(), *token;
    const char *role;
    size_t index;

    for (const char *const *usual = roles; *usual; usual++)
        if (is_role(*usual, json_object_get(config, *usual)))
            json_array_append(tokens, json_object_get(config, *usual));
    json_object_foreach (config, role, token)
        if (is_role(role, token) && !g_strv_contains(roles, role))
            json_array_append(tokens, token);
    json_array_foreach (json_object_get(config, LIST_ROLE), index, token)
        if (token_content(token))
            json_array_append(tokens, token);
    return tokens;
}

typedef struct {
    int64_t id;
    const json_t *token;
} Numbered;

static int by_id(const void *left, const void *right)
{
    const Numbered *a = left, *b = right;

    return (a->id > b->id) - (a->id < b->id);
}

/* Transformers would number such a token anew, so that it missed its embedding. */
static bool put_numbered(Index *index, json_t *by_number, const char *file, GError **error)
{
    g_autoptr(GArray) list = g_array_new(false, false, sizeof(Numbered));
    const char *number;
    json_t *token;

    json_object_foreach (by_number, number, token)
        if (token_content(token))
            g_array_append_val(list, ((Numbered){g_ascii_strtoll(number, NULL, 10), token}));
    g_array_sort(list, by_id);
    for (guint i = 0; i < list->len; i++) {
        Numbered listed = g_array_index(list, Numbered, i);
        int64_t id = put_token(index, listed.token, json_get_bool(listed.token, "special"));

        if (id != listed.id)
            return fail(error, SPIN_ERROR_INPUT,
                        "%s gives the token \"%.80s\" the id %" PRId64 ", but by tokenizer.json it would be %" PRId64
                        "; make the two agree",
                        file, token_content(listed.token), listed.id, id);
    }
    return true;
}

/* Returns what added_tokens.json adds to tokenizer.json, in the form of DECODER. */
static json_t *numbered_from_ids(const Index *index, json_t *ids, const json_t *named)
{
    json_t *by_number = json_object(), *id;
    g_autoptr(json_t) special = json_object();
    const char *content;

    for (size_t i = 0; i < json_array_size(named); i++)
        json_object_set(special, token_content(json_array_get(named, i)), json_true());
    json_object_foreach (ids, content, id) {
        g_autofree char *number = g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(id));

        if (!json_object_get(index->entries, content))
            json_object_set_new(
                by_number, number,
                json_pack("{s:s, s:b}", "content", content, "special", json_get_bool(special, content)));
    }
    return by_number;
}

bool special_tokens_adopt(const TokenizerFiles *files, json_t *ids, GError **error)
{
    g_auto(Index) index = index_new(files);
    g_autoptr(json_t) named = named_tokens(files->config);
    json_t *listed = json_object_get(files->config, DECODER), *token;
    g_autoptr(json_t) by_number = listed ? json_incref(listed) : numbered_from_ids(&index, ids, named);
    size_t i;

    if (!put_numbered(&index, by_number, listed ? "tokenizer_config.json" : "added_tokens.json", error))
        return false;
    json_array_foreach (named, i, token)
        if (!json_object_get(index.entries, token_content(token)))
            put_token(&index, token, true);
    return true;
}

void special_tokens_borrow(const TokenizerFiles *files, const json_t *token)
{
    g_auto(Index) index = index_new(files);

    put_token(&index, token, json_get_bool(token, "special"));
}

bool special_tokens_are_plain(const TokenizerFiles *files)
{
    g_auto(Index) index = index_new(files);
    g_autoptr(json_t) named = named_tokens(files->config);

    for (size_t i = 0; i < json_array_size(named); i++) {
        const json_t *entry = json_object_get(index.entries, token_content(json_array_get(named, i)));

        for (size_t flag = 0; entry && flag < G_N_ELEMENTS(flags); flag++)
            if (json_get_bool(entry, flags[flag]) != g_str_equal(flags[flag], "special"))
                return false;
    }
    return true;
}

void special_tokens_record(const TokenizerFiles *files)
{
    g_auto(Index) index = index_new(files);
    json_t *by_number = json_object(), *list = json_array(), *token;
    const char *key;
    size_t i;

    json_object_foreach (files->config, key, token)
        if (is_role(key, token))
            json_object_set(files->config, key,
                            json_object_get(json_object_get(index.entries, token_content(token)), "content")
                                ?: json_null());
    json_array_foreach (json_object_get(files->config, LIST_ROLE), i, token)
        json_array_append(list, json_object_get(json_object_get(index.entries, token_content(token)), "content"));
    json_object_foreach (index.entries, key, token) {
        g_autofree char *number = g_strdup_printf("%" PRId64, json_get_int(token, "id"));
        json_t *repeated = json_pack("{s:s}", "content", key);

        for (size_t flag = 0; flag < G_N_ELEMENTS(flags); flag++)
            json_object_set(repeated, flags[flag], json_boolean(json_get_bool(token, flags[flag])));
        json_object_set_new(by_number, number, repeated);
    }
    json_object_set_new(files->config, LIST_ROLE, list);
    json_object_set_new(files->config, DECODER, by_number);
}

json_t *special_tokens_by_role(json_t *config)
{
    json_t *by_role = json_object(), *token;
    const char *role;

    json_object_foreach (config, role, token)
        if (is_role(role, token))
            json_object_set_new(by_role, role, json_string(token_content(token)));
    return by_role;
}

/* The spec's `tokenizer.special_tokens`. */

static bool check_token(const char *role, const json_t *token, GError **error)
{
    return (json_is_string(token) && token_content(token)) ||
           fail(error, SPIN_ERROR_INPUT,
                "tokenizer.special_tokens.%s: a token is text in quotes, such as \"[PAD]\", and is not empty", role);
}

static bool add_list(Index *index, const char *role, json_t *tokens, GError **error)
{
    if (!json_is_array(tokens) || json_array_size(tokens) > MAX_LISTED_TOKENS)
        return fail(error, SPIN_ERROR_INPUT, "tokenizer.special_tokens.%s must be a list of up to %d tokens", role,
                    MAX_LISTED_TOKENS);
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        if (!check_token(role, json_array_get(tokens, i), error))
            return false;
        put_token(index, json_array_get(tokens, i), true);
    }
    if (json_array_size(tokens) > 0)
        json_object_set(index->files->config, LIST_ROLE, tokens);
    return true;
}

static bool add_role(Index *index, const char *role, json_t *value, json_t *ids, GError **error)
{
    if (!g_strv_contains(roles, role)) {
        g_autofree char *hint = suggestion(role, roles);

        return fail(error, SPIN_ERROR_INPUT, "tokenizer.special_tokens: unknown role \"%.80s\"%s", role,
                    *hint ? hint : "; tokens without one are listed under " LIST_ROLE);
    }
    if (json_is_null(value))
        return true;
    if (g_str_has_suffix(role, "_tokens"))
        return add_list(index, role, value, error);
    if (!check_token(role, value, error))
        return false;
    json_object_set(index->files->config, role, value);
    json_object_set_new(ids, role, json_integer(put_token(index, value, true)));
    return true;
}

json_t *special_tokens_add(const TokenizerFiles *files, const json_t *by_role, GError **error)
{
    g_auto(Index) index = index_new(files);
    g_autoptr(json_t) ids = json_object();
    const char *role;
    json_t *value;

    if (json_object_get(by_role, LIST_ROLE) && json_object_get(by_role, NEW_LIST_ROLE)) {
        fail(error, SPIN_ERROR_INPUT,
             "tokenizer.special_tokens: " LIST_ROLE " and " NEW_LIST_ROLE " are one setting; keep one");
        return NULL;
    }
    json_object_foreach ((json_t *)by_role, role, value)
        if (!g_str_equal(role, LIST_ROLE) && !add_role(&index, role, value, ids, error))
            return NULL;
    /* Transformers numbers the list last under this name, and in its place under the other. */
    value = json_object_get(by_role, LIST_ROLE);
    return !value || add_role(&index, LIST_ROLE, value, ids, error) ? g_steal_pointer(&ids) : NULL;
}
