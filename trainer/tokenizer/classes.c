#include "trainer/tokenizer/classes.h"

#include "trainer/tokenizer/common/byte_level.h"

#define SPACE "▁"

/* Returns the step of that type in the definition's `part`, which may be a Sequence; or NULL. */
static json_t *find_step(json_t *part, const char *type)
{
    json_t *steps = json_object_get(part, "normalizers") ?: json_object_get(part, "pretokenizers") ?: json_object_get(part, "processors");
    json_t *found = component_is(part, type) ? part : NULL;

    for (size_t i = 0; !found && i < json_array_size(steps); i++)
        found = find_step(json_array_get(steps, i), type);
    return found;
}

static json_t *step_of(const TokenizerFiles *files, const char *part, const char *type)
{
    return find_step(json_object_get(files->definition, part), type);
}

static void set_part(const TokenizerFiles *files, const char *part, json_t *value)
{
    json_object_set_new(files->definition, part, value);
}

static void copy_flag(const TokenizerFiles *files, const char *setting, json_t *step, const char *option)
{
    json_t *value = json_object_get(files->config, setting);

    if (json_is_boolean(value) && json_is_true(value) != json_get_bool(step, option))
        json_object_set(step, option, value);
}

static void apply_prefix_space(const TokenizerFiles *files)
{
    copy_flag(files, "add_prefix_space", step_of(files, "pre_tokenizer", "ByteLevel"), "add_prefix_space");
}

static void apply_bert(const TokenizerFiles *files)
{
    json_t *step = step_of(files, "normalizer", "BertNormalizer"),
           *strips = json_object_get(files->config, "strip_accents");

    copy_flag(files, "do_lower_case", step, "lowercase");
    copy_flag(files, "tokenize_chinese_chars", step, "handle_chinese_chars");
    if (json_is_boolean(strips))
        json_object_set(step, "strip_accents", strips);
}

static void apply_xlm_roberta(const TokenizerFiles *files)
{
    json_t *step = step_of(files, "pre_tokenizer", "Metaspace");

    if (step && json_is_false(json_object_get(files->config, "add_prefix_space")))
        json_object_update_new(step, json_pack("{sb ss}", "add_prefix_space", false, "prepend_scheme", "never"));
}

/* Says before which stretches of a text a space goes, by the settings, or else as the definition has it. */
static const char *llama_scheme(const json_t *config, const char *written)
{
    const json_t *prefix = json_object_get(config, "add_prefix_space"), *legacy = json_object_get(config, "legacy");

    if (json_is_false(prefix))
        return "never";
    if (json_is_boolean(legacy))
        return json_is_true(legacy) ? "always" : "first";
    return json_is_true(prefix) && g_str_equal(written, "never") ? "first" : written;
}

static void apply_llama(const TokenizerFiles *files)
{
    json_t *metaspace = step_of(files, "pre_tokenizer", "Metaspace");
    const char *written = metaspace ? json_get_string(metaspace, "prepend_scheme") ?: "always"
                          : step_of(files, "normalizer", "Prepend") ? "always"
                                                                    : "never";
    const char *scheme = llama_scheme(files->config, written);

    /* Many byte-level tokenizers name this class, and Transformers then reads none of its settings. */
    if (g_str_equal(scheme, written) || step_of(files, "pre_tokenizer", "ByteLevel"))
        return;

    json_t *decoders = json_pack("[{s:s, s:{s:s}, s:s}, {s:s}, {s:s}]", "type", "Replace", "pattern", "String", SPACE,
                                 "content", " ", "type", "ByteFallback", "type", "Fuse");

    if (!g_str_equal(scheme, "never"))
        json_array_append_new(
            decoders, json_pack("{s:s, s:s, s:i, s:i}", "type", "Strip", "content", " ", "start", 1, "stop", 0));
    set_part(files, "decoder", json_pack("{s:s, s:o}", "type", "Sequence", "decoders", decoders));
    set_part(files, "normalizer", json_null());
    set_part(files, "pre_tokenizer",
             json_pack("{s:s, s:s, s:s, s:b}", "type", "Metaspace", "replacement", SPACE, "prepend_scheme", scheme,
                       "split", false));
}

typedef struct {
    const char *name;
    /* Files that name no class have that of their model, which this step of the definition gives away. */
    const char *telling_part, *telling_step;
    void (*apply)(const TokenizerFiles *files);
    const char *defaults;      /* as JSON */
    const char *telling_token; /* If there is one, such files must also have it among their added tokens. */
} TokenizerClass;

#define BERT_ROLES                                                                                             \
    "\"unk_token\": \"[UNK]\", \"sep_token\": \"[SEP]\", \"pad_token\": \"[PAD]\", \"cls_token\": \"[CLS]\", " \
    "\"mask_token\": \"[MASK]\""

#define ROBERTA_ROLES                                                                                       \
    "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"unk_token\": \"<unk>\", \"sep_token\": \"</s>\", " \
    "\"pad_token\": \"<pad>\", \"cls_token\": \"<s>\", \"mask_token\": \"<mask>\"}"

static const TokenizerClass classes[] = {
    {"BertTokenizer", "normalizer", "BertNormalizer", apply_bert,
     "{" BERT_ROLES ", \"model_input_names\": [\"input_ids\", \"token_type_ids\", \"attention_mask\"]}"},
    {"DistilBertTokenizer", .apply = apply_bert, "{" BERT_ROLES "}"},
    {"RobertaTokenizer", "post_processor", "RobertaProcessing", apply_prefix_space, ROBERTA_ROLES},
    {"XLMRobertaTokenizer", "normalizer", "Precompiled", apply_xlm_roberta, ROBERTA_ROLES, "<mask>"},
    {"GPT2Tokenizer", "pre_tokenizer", "ByteLevel", apply_prefix_space,
     "{\"bos_token\": \"<|endoftext|>\", \"unk_token\": \"<|endoftext|>\"}"},
    {"Qwen2Tokenizer", .apply = apply_prefix_space,
     "{\"unk_token\": \"<|endoftext|>\", \"pad_token\": \"<|endoftext|>\"}"},
    {"GemmaTokenizer", .defaults = "{\"bos_token\": \"<bos>\", \"eos_token\": \"<eos>\", \"unk_token\": \"<unk>\", "
                                   "\"pad_token\": \"<pad>\", \"mask_token\": \"<mask>\", \"padding_side\": \"left\"}"},
    {"T5Tokenizer", "normalizer", "Precompiled", NULL,
     "{\"eos_token\": \"</s>\", \"unk_token\": \"<unk>\", \"pad_token\": \"<pad>\"}"},
    {"LlamaTokenizer", .apply = apply_llama,
     "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"unk_token\": \"<unk>\", \"padding_side\": \"left\"}"},
};

static bool gives_away(const TokenizerFiles *files, const TokenizerClass *class)
{
    return class->telling_part && step_of(files, class->telling_part, class->telling_step) &&
           (!class->telling_token ||
            added_token_find(json_object_get(files->definition, "added_tokens"), class->telling_token));
}

static const TokenizerClass *class_of(const TokenizerFiles *files)
{
    const char *name = json_get_string(files->config, "tokenizer_class");

    for (const TokenizerClass *class = classes; class < classes + G_N_ELEMENTS(classes); class ++)
        if (name ? g_str_has_prefix(name, class->name) : gives_away(files, class))
            return class;
    return NULL;
}

void class_apply_settings(const TokenizerFiles *files)
{
    const TokenizerClass *class = class_of(files);

    if (class && class->apply)
        class->apply(files);
}

/* A role gets its default only if that is an added token, so that no token is made up. */
static void add_defaults(const TokenizerFiles *files, const char *text)
{
    g_autoptr(json_t) defaults = json_loads(text, 0, NULL);
    const char *key;
    json_t *value;

    json_object_foreach (defaults, key, value)
        if (!json_object_get(files->config, key) &&
            (!g_str_has_suffix(key, "_token") ||
             added_token_find(json_object_get(files->definition, "added_tokens"), json_string_value(value))))
            json_object_set(files->config, key, value);
}

const char plain_module_source[] = "from transformers import " PLAIN_CLASS "\n\n\n"
                                   "class PlainTokenizer(" PLAIN_CLASS "):\n"
                                   "    \"\"\"Takes tokenizer.json as it stands.\"\"\"\n";

static json_t *own_class(void)
{
    return json_pack("{s:[ns]}", "AutoTokenizer", PLAIN_MODULE ".PlainTokenizer");
}

void class_make_plain(const TokenizerFiles *files)
{
    /* These would load other files, or change the steps again. */
    static const char *const dropped[] = {"fast_tokenizer_files", "fix_mistral_regex", "from_slow", "legacy"};
    const TokenizerClass *class = class_of(files);
    g_autoptr(json_t) own = own_class();

    add_defaults(files, class ? class->defaults : "{}");
    add_defaults(files,
                 "{\"eos_token\": \"<|endoftext|>\", \"model_input_names\": [\"input_ids\", \"attention_mask\"]}");
    for (size_t i = 0; i < G_N_ELEMENTS(dropped); i++)
        json_object_del(files->config, dropped[i]);
    if (!json_equal(json_object_get(files->config, "auto_map"), own))
        json_object_del(files->config, "auto_map");
    /* Python writes "no limit" as an integer that is too large to be written back. */
    if (json_get_number(files->config, "model_max_length") > (double)G_MAXINT64)
        json_object_del(files->config, "model_max_length");
    json_object_set_new(files->config, "tokenizer_class", json_string(PLAIN_CLASS));
}

static bool has_qwen2_steps(const TokenizerFiles *files)
{
    const json_t *model = json_object_get(files->definition, "model");
    const json_t *steps = json_object_get(json_object_get(files->definition, "pre_tokenizer"), "pretokenizers");
    const json_t *pattern = json_object_get(json_array_get(steps, 0), "pattern"),
                 *byte_level = json_array_get(steps, 1);

    return component_is(json_object_get(files->definition, "normalizer"), "NFC") && json_array_size(steps) == 2 &&
           g_strcmp0(json_get_string(pattern, "Regex"), LLAMA3_REGEX("")) == 0 &&
           json_is_false(json_object_get(byte_level, "use_regex")) &&
           json_get_bool(byte_level, "add_prefix_space") == json_get_bool(files->config, "add_prefix_space") &&
           option_is_off(model, "ignore_merges") && option_is_off(model, "unk_token");
}

/*
 * AutoTokenizer gives every qwen2 model Qwen2's class, whatever its files name, unless they have a class of their own.
 * It then takes the named one, and runs their own only if it is told to trust that.
 */
void class_keep_plain(const TokenizerFiles *files, const char *model_type)
{
    if (g_strcmp0(model_type, "qwen2") != 0)
        return;
    /* Qwen2's class would add its own token for a role that is left out. */
    json_object_update_missing_new(files->config, json_pack("{s:n, s:n, s:n}", "unk_token", "eos_token", "pad_token"));
    if (!has_qwen2_steps(files) || !special_tokens_are_plain(files))
        json_object_set_new(files->config, "auto_map", own_class());
}
