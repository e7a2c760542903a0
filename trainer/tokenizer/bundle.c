#include "trainer/tokenizer/bundle.h"

#include <string.h>

#include "syncset/base/python_json.h"
#include "trainer/tokenizer/classes.h"
#include "trainer/tokenizer/models/vocabulary.h"

static void files_clear(TokenizerFiles *files)
{
    json_decref(files->definition);
    json_decref(files->vocabulary);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TokenizerFiles, files_clear)

/* Writing the files. */

static void put_json(TokenizerBundle *bundle, const char *name, const json_t *content)
{
    g_autofree char *body = json_dumps(content, JSON_INDENT(2));
    char *text = g_strconcat(body, "\n", NULL);

    g_hash_table_insert(bundle->files, (char *)name, g_bytes_new_take(text, strlen(text)));
}

/* Transformers 4 repeats the roles in a file of their own, which is kept true if the source has it. */
static void put_config(TokenizerBundle *bundle)
{
    g_autoptr(json_t) map = special_tokens_by_role(bundle->config);

    json_object_set(map, LIST_ROLE, json_object_get(bundle->config, LIST_ROLE));
    put_json(bundle, TOKENIZER_CONFIG_FILE, bundle->config);
    if (json_object_get(bundle->config, "auto_map"))
        g_hash_table_insert(bundle->files, PLAIN_MODULE_FILE,
                            g_bytes_new_static(plain_module_source, strlen(plain_module_source)));
    if (g_hash_table_contains(bundle->files, SPECIAL_TOKENS_FILE))
        put_json(bundle, SPECIAL_TOKENS_FILE, map);
}

/* llama.cpp's converter looks nowhere else for the tokens that were added to T5's. */
static void put_added_tokens(TokenizerBundle *bundle, const json_t *vocabulary)
{
    g_autoptr(json_t) ids = json_object();
    json_t *token;
    size_t index;

    json_array_foreach (bundle->added_tokens, index, token)
        if (!json_object_get(vocabulary, token_content(token)))
            json_object_set(ids, token_content(token), json_object_get(token, "id"));
    g_hash_table_remove(bundle->files, ADDED_TOKENS_FILE);
    if (json_object_size(ids) > 0 && g_hash_table_contains(bundle->files, T5_PIECES_FILE))
        put_json(bundle, ADDED_TOKENS_FILE, ids);
}

/* A result has no subfolders, so several templates go in the configuration, where Transformers reads them too. */
static void put_chat_templates(TokenizerBundle *bundle)
{
    const char *source = json_get_string(bundle->chat_templates, CHAT_TEMPLATE_DEFAULT);
    g_autoptr(json_t) configured = chat_templates_of_config(bundle->config);

    g_hash_table_remove(bundle->files, CHAT_TEMPLATE_FILE);
    if (!json_equal(configured, bundle->chat_templates))
        json_object_del(bundle->config, "chat_template");
    if (source && json_object_size(bundle->chat_templates) == 1)
        g_hash_table_insert(bundle->files, CHAT_TEMPLATE_FILE, g_bytes_new(source, strlen(source)));
    else if (json_object_size(bundle->chat_templates) > 0)
        json_object_set_new(bundle->config, "chat_template", chat_templates_to_list(bundle->chat_templates));
}

static EncodingOptions options_of(const TokenizerFiles *files)
{
    const char *side = json_get_string(files->config, "truncation_side")
                           ?: json_get_string(json_object_get(files->definition, "truncation"), "direction");

    return (EncodingOptions){json_get_bool(files->config, "split_special_tokens"),
                             side && g_ascii_strcasecmp(side, "left") == 0};
}

static Checksum checksum_of(GBytes *definition, EncodingOptions options)
{
    g_autoptr(Hasher) hasher = hasher_new();

    hasher_add(hasher, g_bytes_get_data(definition, NULL), g_bytes_get_size(definition));
    hasher_add(hasher, &options, sizeof options);
    return hasher_result(hasher).checksum;
}

/* Makes the tokenizer and all that is derived from it follow `files`. */
static bool commit(TokenizerBundle *bundle, const TokenizerFiles *files, bool has_new_definition, GError **error)
{
    if (has_new_definition) {
        Tokenizer *changed = tokenizer_new(files->definition, error);

        if (!changed)
            return false;
        tokenizer_free(bundle->tokenizer);
        bundle->tokenizer = changed;
        put_json(bundle, TOKENIZER_FILE, files->definition);
    }
    tokenizer_configure(bundle->tokenizer, options_of(files));
    bundle->checksum = checksum_of(g_hash_table_lookup(bundle->files, TOKENIZER_FILE), options_of(files));
    json_decref(bundle->added_tokens);
    bundle->added_tokens = json_incref(json_object_get(files->definition, "added_tokens")) ?: json_array();
    special_tokens_record(files);
    put_added_tokens(bundle, files->vocabulary);
    put_config(bundle);
    return true;
}

/* Opening it. */

static int32_t find_token(const TokenizerFiles *files, const char *content)
{
    const json_t *added = added_token_find(json_object_get(files->definition, "added_tokens"), content);

    return added ? (int32_t)json_get_int(added, "id") : vocabulary_id(files->vocabulary, content);
}

static int32_t find_end_of_text(const TokenizerFiles *files, const json_t *map)
{
    return find_token(files, token_content(json_object_get(files->config, "eos_token")) ?: token_content(json_object_get(map, "eos_token")) ?: DEFAULT_END_OF_TEXT);
}

/* People edit these by hand, but Transformers 5 goes by the post-processor. Other programs must not go by them. */
static void correct_flag(TokenizerBundle *bundle, const char *key, const GArray *added)
{
    const json_t *flag = json_object_get(bundle->config, key);

    if (!json_is_boolean(flag) || json_is_true(flag) == (added->len > 0))
        return;
    json_object_set(bundle->config, key, json_boolean(added->len > 0));
    g_ptr_array_add(bundle->notes,
                    g_strdup_printf("%s in " TOKENIZER_CONFIG_FILE
                                    " is not used, as in Transformers: the post_processor in " TOKENIZER_FILE
                                    " adds %s token there",
                                    key, added->len > 0 ? "a" : "no"));
}

/* Returns a copy that shares the vocabulary and the merges, which nothing edits. */
static json_t *copy_definition(json_t *definition)
{
    json_t *copy = json_object(), *part;
    const char *key;

    json_object_foreach (definition, key, part)
        json_object_set_new(copy, key, g_str_equal(key, "model") ? json_copy(part) : json_deep_copy(part));
    return copy;
}

static bool apply_settings(const TokenizerFiles *files, const TokenizerSource *source, TokenizerUse use, GError **error)
{
    json_t *padding = json_object_get(files->definition, "padding");

    special_tokens_merge_map(files->config, source->map);
    if (!json_object_get(files->config, "pad_token"))
        json_object_set(files->config, "pad_token", json_object_get(padding, "pad_token"));
    if (use.takes_file_alone) {
        json_object_update_new(files->config,
                               json_pack("{s:b, s:s}", "split_special_tokens", false, "truncation_side", "right"));
    } else {
        /* AutoTokenizer takes Phi-3's and Phi-4's steps from the file, whatever class is named beside it. */
        if (g_strcmp0(use.model_type, "phi3") != 0)
            class_apply_settings(files);
        if (!special_tokens_adopt(files, source->added_ids, error))
            return false;
    }
    class_make_plain(files);
    class_keep_plain(files, use.model_type);
    return true;
}

/* Gemma 3's text models share the tokenizer of its vision models, whose last token has no embedding in them. */
static bool drop_image_token(const TokenizerSource *source, TokenizerUse use)
{
    static const char token[] = "<image_soft_token>";
    json_t *added = json_object_get(source->definition, "added_tokens");
    json_t *files[] = {added, source->config, source->map, source->added_ids};

    if (g_strcmp0(use.model_type, "gemma3_text") != 0 || use.vocab_size <= 0 ||
        json_get_int(added_token_find(added, token), "id") != use.vocab_size)
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        special_tokens_forget(files[i], token);
    return true;
}

static bool load(TokenizerBundle *bundle, const TokenizerSource *source, TokenizerUse use, GError **error)
{
    json_t *written = source->definition;

    if (drop_image_token(source, use) || !g_hash_table_contains(bundle->files, TOKENIZER_FILE))
        put_json(bundle, TOKENIZER_FILE, written);
    bundle->tokenizer = tokenizer_new(written, error);
    if (!bundle->tokenizer)
        return false;

    g_auto(TokenizerFiles) files = {copy_definition(written), vocabulary_read(json_object_get(written, "model"), NULL),
                                    bundle->config};
    int32_t written_end = find_end_of_text(&files, source->map);

    bundle->written_size = tokenizer_size(bundle->tokenizer);
    correct_flag(bundle, "add_bos_token", tokenizer_frame(bundle->tokenizer)->before);
    correct_flag(bundle, "add_eos_token", tokenizer_frame(bundle->tokenizer)->after);
    put_chat_templates(bundle);
    if (!apply_settings(&files, source, use, error))
        return false;

    bool has_changed = !json_equal(written, files.definition);
    EncodingOptions options = options_of(&files);

    bundle->end_of_text = use.takes_file_alone ? written_end : find_end_of_text(&files, NULL);
    bundle->departs_from_file =
        has_changed || options.splits_special_tokens || options.cuts_left || bundle->end_of_text != written_end;
    return commit(bundle, &files, has_changed, error);
}

TokenizerBundle *tokenizer_bundle_open_for(const char *from, TokenizerUse use, GError **error)
{
    g_auto(TokenizerSource) source = {0};

    if (!tokenizer_source_read(&source, from, error))
        return NULL;

    g_autoptr(TokenizerBundle) bundle =
        NEW(TokenizerBundle, .files = g_hash_table_ref(source.files), .config = json_incref(source.config),
            .chat_templates = json_incref(source.chat_templates), .chat_template_origin = g_strdup(from),
            .notes = g_ptr_array_new_with_free_func(g_free));

    if (load(bundle, &source, use, error))
        return g_steal_pointer(&bundle);
    g_prefix_error(error, "%s: ", source.path);
    return NULL;
}

TokenizerBundle *tokenizer_bundle_open(const char *from, GError **error)
{
    return tokenizer_bundle_open_for(from, (TokenizerUse){0}, error);
}

void tokenizer_bundle_free(TokenizerBundle *bundle)
{
    if (!bundle)
        return;
    tokenizer_free(bundle->tokenizer);
    g_hash_table_unref(bundle->files);
    json_decref(bundle->config);
    json_decref(bundle->added_tokens);
    json_decref(bundle->chat_templates);
    g_free(bundle->chat_template_origin);
    g_ptr_array_unref(bundle->notes);
    g_free(bundle);
}

json_t *tokenizer_bundle_added_token(const TokenizerBundle *bundle, int32_t id)
{
    json_t *token;
    size_t index;

    json_array_foreach (bundle->added_tokens, index, token)
        if (json_get_int(token, "id") == id)
            return token;
    return NULL;
}

/* Changing it. */

/* The parsed definition is not kept, since it takes many times the tokenizer's memory. */
static TokenizerFiles parse_again(const TokenizerBundle *bundle)
{
    json_t *definition = python_json_of_bytes(g_hash_table_lookup(bundle->files, TOKENIZER_FILE), NULL);

    return (TokenizerFiles){definition, vocabulary_read(json_object_get(definition, "model"), NULL), bundle->config};
}

void tokenizer_bundle_set(TokenizerBundle *bundle, const char *key, json_t *value)
{
    json_object_set_new(bundle->config, key, value);
    put_config(bundle);
}

json_t *tokenizer_bundle_add_special(TokenizerBundle *bundle, const json_t *by_role, GError **error)
{
    g_auto(TokenizerFiles) files = parse_again(bundle);
    g_autoptr(json_t) ids = special_tokens_add(&files, by_role, error);

    if (!ids || !commit(bundle, &files, true, error))
        return NULL;
    if (json_object_get(ids, "eos_token"))
        bundle->end_of_text = (int32_t)json_get_int(ids, "eos_token");
    return g_steal_pointer(&ids);
}

bool tokenizer_bundle_templates_mention(const TokenizerBundle *bundle, const char *text)
{
    const char *name;
    json_t *source;

    json_object_foreach (bundle->chat_templates, name, source)
        if (strstr(json_string_value(source), text))
            return true;
    return false;
}

bool tokenizer_bundle_borrow_tokens(TokenizerBundle *bundle, const json_t *added_tokens, GError **error)
{
    g_auto(TokenizerFiles) files = {0};
    json_t *token;
    size_t index;

    json_array_foreach (added_tokens, index, token) {
        const char *content = token_content(token);

        /* Some tokenizers have runs of spaces among their added tokens, which any template is indented with. */
        if (!content || text_is_blank(text_of_string(content)) ||
            !tokenizer_bundle_templates_mention(bundle, content) || added_token_find(bundle->added_tokens, content))
            continue;
        if (!files.definition)
            files = parse_again(bundle);
        special_tokens_borrow(&files, token);
    }
    return !files.definition || commit(bundle, &files, true, error);
}

const char *tokenizer_bundle_chat_template(const TokenizerBundle *bundle, bool has_tools)
{
    const char *for_tools = has_tools ? json_get_string(bundle->chat_templates, "tool_use") : NULL;

    return for_tools ?: json_get_string(bundle->chat_templates, CHAT_TEMPLATE_DEFAULT);
}

void tokenizer_bundle_set_chat_templates(TokenizerBundle *bundle, json_t *by_name, const char *origin)
{
    json_object_clear(bundle->chat_templates);
    json_object_update(bundle->chat_templates, by_name);
    g_free(bundle->chat_template_origin);
    bundle->chat_template_origin = g_strdup(origin);
    put_chat_templates(bundle);
    put_config(bundle);
}

json_t *tokenizer_bundle_template_variables(const TokenizerBundle *bundle)
{
    return special_tokens_by_role(bundle->config);
}
