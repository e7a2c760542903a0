/* What counts of the files beside tokenizer.json, and the frame around a text. */
#include "tests/unit/trainer/data_scratch.h"
#include "trainer/tokenizer/bundle.h"
#include "trainer/tokenizer/framing.h"

#define ADDED(id, content)                 \
    "{'id': " #id ", 'content': '" content \
    "', 'special': true, 'normalized': false, 'single_word': false, 'lstrip': false, 'rstrip': false}"

/* In both, the frame is 1 before a text and 2 after it. */
#define FRAME                                                                                                    \
    "'added_tokens': [" ADDED(1, "<s>") ", " ADDED(2, "</s>") "], 'post_processor': {'type': 'BertProcessing', " \
                                                              "'cls': ['<s>', 1], 'sep': ['</s>', 2]}"
#define BERT                                                                                                    \
    "{" FRAME ", 'normalizer': {'type': 'BertNormalizer', 'lowercase': false, 'handle_chinese_chars': true}, "  \
    "'pre_tokenizer': {'type': 'BertPreTokenizer'}, 'model': {'type': 'WordPiece', 'unk_token': '?', "          \
    "'continuing_subword_prefix': '##', 'max_input_chars_per_word': 9, 'vocab': {'?': 0, '<s>': 1, '</s>': 2, " \
    "'a': 3, 'b': 4, 'ab': 5, '##b': 6}}}"
#define LLAMA                                                                                                        \
    "{" FRAME ", 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁', 'prepend_scheme': 'first'}, 'model': " \
    "{'type': 'BPE', 'unk_token': '?', 'vocab': {'?': 0, '<s>': 1, '</s>': 2, 'a': 3, '▁': 4}, 'merges': []}}"

static TokenizerBundle *open_with(const char *definition, const char *name, const char *content, GError **error)
{
    g_assert_true(remove_tree(in_scratch("model"), NULL));
    put_file("model/" TOKENIZER_FILE, quoted(definition));

    g_autofree char *path = g_build_filename("model", name, NULL);

    put_file(path, quoted(content));
    return tokenizer_bundle_open(in_scratch("model"), error);
}

/* A "|" parts the two texts of a pair. */
static char *framed(const TokenizerBundle *bundle, const char *text, size_t max_length)
{
    const SpecialTokenFrame *frame = tokenizer_frame(bundle->tokenizer);
    const char *bar = strchr(text, '|');
    g_autoptr(Encoder) encoder = encoder_new(bundle->tokenizer);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    GString *written = g_string_new(NULL);
    int type_zero;

    if (bar)
        encode_pair(encoder, frame, (Text){text, bar}, text_of_string(bar + 1), max_length, ids, &type_zero);
    else
        encode_framed(encoder, frame, text_of_string(text), max_length, ids);
    for (guint i = 0; i < ids->len; i++)
        g_string_append_printf(written, "%d", g_array_index(ids, int32_t, i));
    return g_string_free(written, false);
}

static void assert_ids(const TokenizerBundle *bundle, const char *text, size_t max_length, const char *expected)
{
    g_autofree char *found = framed(bundle, text, max_length);

    g_assert_cmpstr(found, ==, expected);
}

static TokenizerBundle *save_and_open(const TokenizerBundle *bundle)
{
    GHashTableIter files;
    void *name, *content;

    g_assert_true(remove_tree(in_scratch("saved"), NULL));
    g_hash_table_iter_init(&files, bundle->files);
    while (g_hash_table_iter_next(&files, &name, &content)) {
        g_autofree char *path = g_build_filename("saved", name, NULL);
        g_autofree char *text = g_strndup(g_bytes_get_data(content, NULL), g_bytes_get_size(content));

        put_file(path, text);
    }
    return tokenizer_bundle_open(in_scratch("saved"), NULL);
}

static void test_settings(void)
{
    static const char *const cases[][5] = {
        {BERT, TOKENIZER_CONFIG_FILE, "{}", "A ab", "1052"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'do_lower_case': true}", "A ab", "1352"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'do_lower_case': true, 'tokenizer_class': 'TokenizersBackend'}", "A", "102"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'strip_accents': true}", "á", "132"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'tokenize_chinese_chars': false}", "a訓", "102"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'truncation_side': 'left'}", "a a a b ab", "133452"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'split_special_tokens': true}", "a<s>", "130002"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'pad_token': '<p>', 'image_token': '<i>'}", "<i><p>", "1872"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'extra_special_tokens': ['b']}", "ab", "1342"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'extra_special_tokens': {'tool_token': 'b'}}", "ab", "1342"},
        {BERT, TOKENIZER_CONFIG_FILE, "{'added_tokens_decoder': {'8': {'content': 'y'}, '7': {'content': 'x'}}}", "xy",
         "1782"},
        {BERT, SPECIAL_TOKENS_FILE, "{'additional_special_tokens': [{'content': 'x'}]}", "ax", "1372"},
        {BERT, "added_tokens.json", "{'x': 7}", "ax", "1372"},
        {LLAMA, TOKENIZER_CONFIG_FILE, "{'tokenizer_class': 'LlamaTokenizer'}", "a<s>a", "143132"},
        {LLAMA, TOKENIZER_CONFIG_FILE, "{'tokenizer_class': 'LlamaTokenizer', 'legacy': true}", "a<s>a", "143142"},
        {LLAMA, TOKENIZER_CONFIG_FILE, "{'tokenizer_class': 'LlamaTokenizer', 'add_prefix_space': false}", "a", "132"},
        {LLAMA, TOKENIZER_CONFIG_FILE,
         "{'added_tokens_decoder': {'1': {'content': '<s>', 'special': true, 'rstrip': true}}}", "a<s> a", "143132"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(TokenizerBundle) bundle = open_with(cases[i][0], cases[i][1], cases[i][2], NULL);
        g_autoptr(TokenizerBundle) saved = save_and_open(bundle);

        g_test_message("%s", cases[i][2]);
        assert_ids(bundle, cases[i][3], 6, cases[i][4]);
        assert_ids(saved, cases[i][3], 6, cases[i][4]);
        g_assert_cmpstr(saved->checksum.hex, ==, bundle->checksum.hex);
        g_assert_true(json_equal(saved->config, bundle->config));
    }
}

static void test_file_alone(void)
{
    g_autoptr(TokenizerBundle) changed = open_with(
        BERT, TOKENIZER_CONFIG_FILE, "{'do_lower_case': true, 'pad_token': 'x', 'split_special_tokens': true}", NULL);
    g_autoptr(TokenizerBundle) alone =
        tokenizer_bundle_open_for(in_scratch("model"), (TokenizerUse){.takes_file_alone = true}, NULL);
    g_autoptr(TokenizerBundle) saved = save_and_open(alone);

    g_assert_true(changed->departs_from_file);
    g_assert_false(alone->departs_from_file);
    assert_ids(alone, "A<s>x", 9, "10102");
    assert_ids(saved, "A<s>x", 9, "10102");
}

static void test_refusals(void)
{
    static const char *const cases[][3] = {
        {TOKENIZER_CONFIG_FILE, "{'added_tokens_decoder': {'2': {'content': '<end>'}}}",
         "tokenizer_config.json gives the token \"<end>\" the id 2, but by tokenizer.json it would be 7"},
        {"added_tokens.json", "{'x': 9}", "added_tokens.json gives the token \"x\" the id 9"},
        {TOKENIZER_CONFIG_FILE, "[]", "tokenizer_config.json must hold a JSON object"},
        {CHAT_TEMPLATE_FILE, "caf\xe9", "chat_template.jinja is not UTF-8"},
    };
    g_autoptr(GError) error = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_null(open_with(BERT, cases[i][0], cases[i][1], &error));
        assert_refusal(&error, SPIN_ERROR_INPUT, cases[i][2]);
    }
}

static void test_chat_templates(void)
{
    static const char *const cases[][4] = {
        {TOKENIZER_CONFIG_FILE, "{}", NULL, NULL},
        {TOKENIZER_CONFIG_FILE, "{'chat_template': 'a'}", "a", "a"},
        {TOKENIZER_CONFIG_FILE,
         "{'chat_template': [{'name': 'tool_use', 'template': 't'}, {'name': 'default', 'template': 'a'}]}", "a", "t"},
        {CHAT_TEMPLATE_FILE, "\uFEFFa", "a", "a"},
        {CHAT_TEMPLATE_JSON_FILE, "{'chat_template': 'a'}", "a", "a"},
        {CHAT_TEMPLATE_FOLDER "/tool_use.jinja", "t", NULL, "t"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(TokenizerBundle) bundle = open_with(BERT, cases[i][0], cases[i][1], NULL);
        g_autoptr(TokenizerBundle) saved = save_and_open(bundle);
        g_autoptr(json_t) other = json_pack("{s:s}", CHAT_TEMPLATE_DEFAULT, "other");

        g_assert_cmpstr(tokenizer_bundle_chat_template(saved, false), ==, cases[i][2]);
        g_assert_cmpstr(tokenizer_bundle_chat_template(saved, true), ==, cases[i][3]);
        tokenizer_bundle_set_chat_templates(bundle, other, "here");

        g_autoptr(TokenizerBundle) replaced = save_and_open(bundle);

        g_assert_cmpstr(tokenizer_bundle_chat_template(replaced, true), ==, "other");
        g_assert_null(json_object_get(replaced->config, "chat_template"));
    }
}

static void test_frame_is_added_once(void)
{
    static const char *const cases[][2] = {
        {"a", "132"},
        {"<s>a", "132"},
        {"a</s>", "132"},
        {"<s>a b a</s>", "13432"},
        {"<s><s>a", "1132"},
        {"</s>", "12"},
        {"<s>a b a b", "13432"},
        {"a b a b</s>", "13432"},
        {"a|b", "13242"},
        {"<s>a</s>|b</s>", "13242"},
    };
    g_autoptr(TokenizerBundle) bundle = open_with(BERT, TOKENIZER_CONFIG_FILE, "{}", NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_ids(bundle, cases[i][0], 5, cases[i][1]);
}

static void test_unknown_text_is_counted(void)
{
    g_autoptr(TokenizerBundle) bundle = open_with(BERT, TOKENIZER_CONFIG_FILE, "{'unk_token': '?'}", NULL);
    g_autoptr(Encoder) encoder = encoder_new(bundle->tokenizer);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));

    encode_text(encoder, text_of_string("x ? a y z"), 4, ids);
    g_assert_cmpint(encoder_counts(encoder)->unknown_tokens, ==, 2);
}

static void test_phi_keeps_its_steps(void)
{
    const char *settings = "{'tokenizer_class': 'LlamaTokenizer', 'legacy': true}";
    g_autoptr(TokenizerBundle) llama = open_with(LLAMA, TOKENIZER_CONFIG_FILE, settings, NULL);
    g_autoptr(TokenizerBundle) phi = tokenizer_bundle_open_for(in_scratch("model"), (TokenizerUse){"phi3"}, NULL);

    assert_ids(llama, "a<s>a", 9, "1431432");
    assert_ids(phi, "a<s>a", 9, "143132");
}

static void test_gemmas_image_token(void)
{
    const char *definition = "{'added_tokens': [" ADDED(
        2, "<image_soft_token>") "], 'model': {'type': 'BPE', "
                                 "'unk_token': '?', 'fuse_unk': true, 'vocab': {'?': 0, 'x': 1}, 'merges': []}}";
    const char *settings = "{'image_token': '<image_soft_token>', 'extra_special_tokens': {'image_token': "
                           "'<image_soft_token>'}, 'added_tokens_decoder': {'2': {'content': '<image_soft_token>'}}}";
    g_autoptr(TokenizerBundle) whole = open_with(definition, TOKENIZER_CONFIG_FILE, settings, NULL);

    assert_ids(whole, "x<image_soft_token>", 9, "12");
    for (int64_t vocab_size = 2; vocab_size <= 3; vocab_size++) {
        TokenizerUse use = {"gemma3_text", .vocab_size = vocab_size};
        g_autoptr(TokenizerBundle) bundle = tokenizer_bundle_open_for(in_scratch("model"), use, NULL);
        g_autoptr(TokenizerBundle) saved = save_and_open(bundle);

        g_assert_cmpint(bundle->written_size, ==, vocab_size);
        g_assert_cmpint(tokenizer_size(saved->tokenizer), ==, vocab_size);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tokenizer-files/settings", test_settings);
    g_test_add_func("/tokenizer-files/file-alone", test_file_alone);
    g_test_add_func("/tokenizer-files/refusals", test_refusals);
    g_test_add_func("/tokenizer-files/chat-templates", test_chat_templates);
    g_test_add_func("/tokenizer-files/frame-once", test_frame_is_added_once);
    g_test_add_func("/tokenizer-files/unknown", test_unknown_text_is_counted);
    g_test_add_func("/tokenizer-files/phi", test_phi_keeps_its_steps);
    g_test_add_func("/tokenizer-files/gemma", test_gemmas_image_token);
    return g_test_run();
}
