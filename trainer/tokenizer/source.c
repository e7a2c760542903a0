#include "trainer/tokenizer/source.h"

#include "syncset/base/files.h"
#include "syncset/base/python_json.h"
#include "trainer/tokenizer/classes.h"
#include "trainer/tokenizer/common/byte_level.h"
#include "trainer/tokenizer/vocab_file.h"

#define LLAMA_PIECES_FILE "tokenizer.model"

enum {
    MAX_FILE_BYTES = 64 << 20,
};

const char *const tokenizer_file_names[] = {TOKENIZER_FILE, TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE, NULL};
const char *const tokenizer_extra_file_names[] = {ADDED_TOKENS_FILE, T5_PIECES_FILE, LLAMA_PIECES_FILE, NULL};
const char *const chat_template_file_names[] = {CHAT_TEMPLATE_FILE, CHAT_TEMPLATE_JSON_FILE,
                                                CHAT_TEMPLATE_FOLDER "/tool_use.jinja",
                                                CHAT_TEMPLATE_FOLDER "/default.jinja", NULL};

/* `bytes` is byte-level BPE without merges: one definition serves both Spin and Transformers. */
static json_t *define_bytes(void)
{
    json_t *vocabulary = json_object();
    json_t *byte_level = json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                                   "trim_offsets", false, "use_regex", false);
    json_t *end = json_pack("{s:i, s:s, s:b, s:b, s:b, s:b, s:b}", "id", 256, "content", DEFAULT_END_OF_TEXT, "special",
                            true, "normalized", false, "single_word", false, "lstrip", false, "rstrip", false);

    for (int byte = 0; byte < 256; byte++) {
        char spelling[8] = "";

        g_unichar_to_utf8(byte_level_character(byte), spelling);
        json_object_set_new(vocabulary, spelling, json_integer(byte));
    }
    json_object_set_new(vocabulary, DEFAULT_END_OF_TEXT, json_integer(256));
    return json_pack("{s:s, s:[o], s:n, s:O, s:n, s:o, s:{s:s, s:o, s:[]}}", "version", "1.0", "added_tokens", end,
                     "normalizer", "pre_tokenizer", byte_level, "post_processor", "decoder", byte_level, "model",
                     "type", "BPE", "vocab", vocabulary, "merges");
}

static bool read_bytes(TokenizerSource *source, const char *name, const char *path, GError **error)
{
    g_autoptr(GError) cause = NULL;
    size_t bytes;
    char *content;

    if (file_size(path) > MAX_FILE_BYTES)
        return fail(error, SPIN_ERROR_INPUT, "%s is over the limit of %d MiB", path, MAX_FILE_BYTES >> 20);
    if (!g_file_get_contents(path, &content, &bytes, &cause))
        return fail(error, SPIN_ERROR_INPUT, "%s", cause->message);
    g_hash_table_insert(source->files, (char *)name, g_bytes_new_take(content, bytes));
    return true;
}

/* Keeps the very bytes that were parsed, since a run knows its tokenizer by their checksum. */
static json_t *read_json(TokenizerSource *source, const char *name, const char *path, GError **error)
{
    json_error_t fault;

    if (!read_bytes(source, name, path, error))
        return NULL;

    json_t *content = python_json_of_bytes(g_hash_table_lookup(source->files, name), &fault);

    if (!content)
        fail(error, SPIN_ERROR_INPUT, "%s:%d:%d: %s", path, fault.line, fault.column, fault.text);
    return content;
}

/* Adds the keys of a file that the folder may lack to `object`. */
static bool read_companion(TokenizerSource *source, const char *folder, const char *name, json_t *object,
                           GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(json_t) content = file_size(path) < 0 ? json_object() : read_json(source, name, path, error);

    return content && (json_object_update(object, content) == 0 ||
                       fail(error, SPIN_ERROR_INPUT, "%s must hold a JSON object", path));
}

/* SentencePiece's files are only carried along, for llama.cpp's converter. */
static bool read_pieces(TokenizerSource *source, const char *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);

    return file_size(path) < 0 || read_bytes(source, name, path, error);
}

static bool read_companions(TokenizerSource *source, const char *folder, GError **error)
{
    return read_companion(source, folder, TOKENIZER_CONFIG_FILE, source->config, error) &&
           read_companion(source, folder, SPECIAL_TOKENS_FILE, source->map, error) &&
           read_companion(source, folder, ADDED_TOKENS_FILE, source->added_ids, error) &&
           read_pieces(source, folder, T5_PIECES_FILE, error) &&
           read_pieces(source, folder, LLAMA_PIECES_FILE, error) &&
           chat_templates_read(folder, source->config, source->chat_templates, error);
}

static bool read_stored(TokenizerSource *source, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(source->path);

    source->definition = read_json(source, TOKENIZER_FILE, source->path, error);
    /* The files beside one of another name may belong to another tokenizer. */
    return source->definition &&
           (!g_str_has_suffix(source->path, "/" TOKENIZER_FILE) || read_companions(source, folder, error));
}

/* Results have the definition in place of the file. */
static bool read_vocab_file(TokenizerSource *source, const char *folder, GError **error)
{
    g_free(source->path);
    source->path = g_build_filename(folder, VOCAB_FILE, NULL);
    if (file_size(source->path) < 0)
        return fail(error, SPIN_ERROR_INPUT,
                    "%s has no " TOKENIZER_FILE "; save one there with Transformers' save_pretrained(), or set "
                    "tokenizer.from to another folder or to \"" TOKENIZER_BYTES "\"",
                    folder);
    if (!read_companions(source, folder, error) || !read_bytes(source, VOCAB_FILE, source->path, error))
        return false;

    size_t bytes;
    const char *text = g_bytes_get_data(g_hash_table_lookup(source->files, VOCAB_FILE), &bytes);

    source->definition = vocab_file_define((Text){text, text + bytes}, source->config, error);
    g_hash_table_remove(source->files, VOCAB_FILE);
    if (!source->definition)
        g_prefix_error(error, "%s: ", source->path);
    return source->definition != NULL;
}

bool tokenizer_source_read(TokenizerSource *source, const char *from, GError **error)
{
    bool is_bytes = g_str_equal(from, TOKENIZER_BYTES), is_folder = !is_bytes && g_file_test(from, G_FILE_TEST_IS_DIR);

    *source = (TokenizerSource){
        .path = is_folder ? g_build_filename(from, TOKENIZER_FILE, NULL) : g_strdup(from),
        .files = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_bytes_unref),
        .config = json_object(),
        .map = json_object(),
        .added_ids = json_object(),
        .chat_templates = json_object(),
    };
    if (is_bytes) {
        source->definition = define_bytes();
        json_object_set_new(source->config, "tokenizer_class", json_string(PLAIN_CLASS));
        return true;
    }
    return is_folder && file_size(source->path) < 0 ? read_vocab_file(source, from, error) : read_stored(source, error);
}

void tokenizer_source_clear(TokenizerSource *source)
{
    g_free(source->path);
    g_hash_table_unref(source->files);
    json_decref(source->definition);
    json_decref(source->config);
    json_decref(source->map);
    json_decref(source->added_ids);
    json_decref(source->chat_templates);
}
