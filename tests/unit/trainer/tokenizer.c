#include "tests/unit/trainer/data_scratch.h"
#include "trainer/tokenizer/bundle.h"
#include "trainer/tokenizer/common/byte_level.h"

/* Some of the tiny tokenizer's ids; those below 256 are bytes. */
enum {
    THE = 257,
    SPACE_THE = 258,
    AAAA = 260,
    END_OF_TEXT = 284,
};

/* `change` is merged into the tiny tokenizer, key by key at any depth. */
static json_t *tiny_with(const char *change)
{
    json_t *definition = json_read_file(tiny_tokenizer_path(), NULL);
    g_autoptr(json_t) changes = json_loads(quoted(change), 0, NULL);

    g_assert_cmpint(json_object_update_recursive(definition, changes), ==, 0);
    return definition;
}

static void test_alphabet(void)
{
    int spelt = 0;

    for (int byte = 0; byte < 256; byte++) {
        g_assert_true(g_unichar_isgraph(byte_level_character(byte)));
        g_assert_cmpint(byte_level_byte(byte_level_character(byte)), ==, byte);
    }
    for (gunichar character = 0; character < 0x1000; character++)
        spelt += byte_level_byte(character) >= 0;
    g_assert_cmpint(spelt, ==, 256);
}

static void test_words(void)
{
    static const char *const cases[] = {
        "we|'ll| see|,| it|'s| 42|nd", "a|  | b|\n|c|   ", "'|S| '|s|?!'|s", "né|²| 訓練|。🙂", "a| |\u00a0|b",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(GStrv) words = g_strsplit(cases[i], "|", -1);
        g_autofree char *joined = g_strjoinv("", words);
        Text rest = text_of_string(joined);

        for (char **word = words; *word; word++) {
            const char *end = byte_level_word_end(rest);

            g_assert_cmpmem(rest.begin, end - rest.begin, *word, strlen(*word));
            rest.begin = end;
        }
    }
}

static void test_limit(void)
{
    g_autoptr(TokenizerBundle) bundle = tokenizer_bundle_open(tiny_tokenizer_path(), NULL);
    g_autoptr(Encoder) encoder = encoder_new(bundle->tokenizer);
    const int32_t expected[] = {THE, SPACE_THE, ' ', 'x', 'y', END_OF_TEXT};

    for (size_t limit = 0; limit <= G_N_ELEMENTS(expected) + 1; limit++) {
        g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
        size_t count = MIN(limit, G_N_ELEMENTS(expected));

        g_assert_cmpint(encode_text(encoder, text_of_string("the the xy<|endoftext|>"), limit, ids), ==,
                        count == G_N_ELEMENTS(expected));
        g_assert_cmpmem(ids->data, ids->len * sizeof(int32_t), expected, count * sizeof(int32_t));
    }
}

/* A quadratic merge would not end within the test's time limit. */
static void test_long_word(void)
{
    g_autoptr(TokenizerBundle) bundle = tokenizer_bundle_open(tiny_tokenizer_path(), NULL);
    g_autoptr(Encoder) encoder = encoder_new(bundle->tokenizer);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    g_autofree char *word = g_strnfill(1 << 20, 'a');

    encode_text(encoder, text_of_string(word), SIZE_MAX, ids);
    g_assert_cmpuint(ids->len, ==, 1 << 18);
    for (size_t i = 0; i < ids->len; i++)
        g_assert_cmpint(g_array_index(ids, int32_t, i), ==, AAAA);
}

static void test_bytes(void)
{
    g_autoptr(TokenizerBundle) bundle = tokenizer_bundle_open(TOKENIZER_BYTES, NULL);
    g_autoptr(Encoder) encoder = encoder_new(bundle->tokenizer);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    const int32_t expected[] = {' ', 'a', '\n', 0xc3, 0xa9, 256, 0x7f};

    encode_text(encoder, text_of_string(" a\né<|endoftext|>\x7f"), SIZE_MAX, ids);
    g_assert_cmpmem(ids->data, ids->len * sizeof(int32_t), expected, sizeof expected);
    g_assert_cmpint(tokenizer_size(bundle->tokenizer), ==, 257);
    g_assert_cmpint(bundle->end_of_text, ==, 256);
    g_assert_cmpuint(bundle->notes->len, ==, 0);
    g_assert_true(g_hash_table_contains(bundle->files, "tokenizer_config.json"));
}

static void test_refusals(void)
{
    static const char *const cases[][2] = {
        {"{'model': {'type': 'WordLevel'}}", "model 'WordLevel' is not supported"},
        {"{'model': {'type': 'Unigram'}}", "'ByteLevel' is supported only with the model BPE"},
        {"{'model': null}", "model is missing"},
        {"{'model': {'byte_fallback': true}}", "option 'byte_fallback' is not supported"},
        {"{'model': {'dropout': 0.1}}", "'dropout'"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "'end_of_word_suffix'"},
        {"{'model': {'novelty': null}}", "unknown option 'novelty'"},
        {"{'model': {'vocab': {'a': -1}}}", "the id of 'a'"},
        {"{'model': {'vocab': []}}", "'vocab' must map"},
        {"{'model': {'merges': ['x y']}}", "the merge 'x y'"},
        {"{'model': {'merges': [['a', '']]}}", "the merge ['a','']"},
        {"{'model': {'merges': [7]}}", "the merge 7"},
        {"{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Nmt'}]}}", "normalizer 'Nmt'"},
        {"{'normalizer': {'type': 'NFC', 'novelty': 1}}", "unknown option 'novelty'"},
        {"{'normalizer': {'type': 'Replace', 'pattern': {'Regex': 'a+'}, 'content': ''}}", "the regex 'a+'"},
        {"{'normalizer': {'type': 'Replace', 'pattern': {'String': ''}, 'content': ''}}", "needs a pattern"},
        {"{'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': 'AAQAAAAAAAA='}}", "damaged"},
        {"{'normalizer': {'type': 'Strip', 'strip_left': true},"
         " 'added_tokens': [{'id': 285, 'content': '  ', 'normalized': true}]}",
         "once it is normalized"},
        {"{'pre_tokenizer': null}", "BPE would lose unknown characters"},
        {"{'post_processor': {'type': 'Novel'}}", "post_processor 'Novel'"},
        {"{'added_tokens': [{'id': 285, 'content': '<x>', 'single_word': true}]}", "'single_word'"},
        {"{'added_tokens': [{'id': 300, 'content': '<x>'}]}", "has the id 300, but its place in the file gives it 285"},
        {"{'added_tokens': [{'id': 285, 'content': ''}]}", "needs an 'id' and a 'content'"},
        {"{'novelty': 1}", "unknown option 'novelty'"},
    };
    g_autoptr(GError) error = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) definition = tiny_with(cases[i][0]);

        g_assert_null(tokenizer_new(definition, &error));
        assert_refusal(&error, SPIN_ERROR_INPUT, cases[i][1]);
    }
}

static void test_refusals_of_whole_parts(void)
{
    static const char *const cases[][2] = {
        {"{'pre_tokenizer': {'type': 'Punctuation'}}", "pre_tokenizer 'Punctuation' is not supported"},
        {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'ByteLevel'}, {'type': 'Digits'}]}}",
         "a step after ByteLevel"},
        {"{'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '(a'}, 'behavior': 'Isolated'}}", "pattern '(a'"},
        {"{'pre_tokenizer': {'type': 'Split', 'behavior': 'Removed'}}", "needs a 'Regex' or a 'String'"},
        {"{'pre_tokenizer': {'type': 'Metaspace', 'replacement': ''}}", "one character"},
        {"{'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'last'}}", "'last'"},
        {"{'normalizer': {'type': 'NFC'},"
         " 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'first'}}",
         "'first' is not supported after a normalizer"},
        {"{'model': {'vocab': [['a', -1]], 'unk_id': 1}}", "the unk_id of one"},
        {"{'model': {'vocab': [['a', -1], ['a', -2]], 'unk_id': 0}}", "has the token 'a' twice"},
        {"{'model': {'vocab': [['a']], 'unk_id': 0}}", "entry 0 of 'vocab'"},
        {"{'model': {'vocab': [['a', -1]], 'unk_id': 0, 'byte_fallback': true}}", "'byte_fallback'"},
        {"{'model': {'type': 'WordPiece', 'vocab': {'a': 0}, 'unk_token': 'b'}}", "WordPiece needs"},
    };
    g_autoptr(GError) error = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) definition = json_loads(quoted(cases[i][0]), 0, NULL);

        g_assert_null(tokenizer_new(definition, &error));
        assert_refusal(&error, SPIN_ERROR_INPUT, cases[i][1]);
    }
}

static void test_reads_a_folder(void)
{
    g_autoptr(json_t) definition = tiny_with("{'truncation': {'max_length': 5}}");
    const char *special_tokens = quoted("{'eos_token': {'content': 'the'}}");

    json_object_del(json_object_get(json_object_get(definition, "model"), "vocab"), "S");
    g_assert_true(json_write_file(in_scratch("model/tokenizer.json"), definition, NULL));
    put_file("model/special_tokens_map.json", special_tokens);

    g_autoptr(TokenizerBundle) bundle = tokenizer_bundle_open(in_scratch("model"), NULL);

    g_assert_cmpint(bundle->end_of_text, ==, THE);
    g_assert_true(g_hash_table_contains(bundle->files, SPECIAL_TOKENS_FILE));
    g_assert_cmpuint(bundle->notes->len, ==, 0);

    g_autoptr(Encoder) encoder = encoder_new(bundle->tokenizer);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));

    encode_text(encoder, text_of_string("SOS"), SIZE_MAX, ids);
    g_assert_cmpint(encoder_counts(encoder)->lost_bytes, ==, 2);
}

static void test_borrowed_unigram(void)
{
    put_file("t5/tokenizer.json", quoted("{'model': {'vocab': [['?', 0], ['a', -1], ['$', -1]], 'unk_id': 0}}"));
    put_file("t5/tokenizer_config.json", quoted("{'eos_token': '$'}"));

    g_autoptr(TokenizerBundle) bundle = tokenizer_bundle_open(in_scratch("t5"), NULL);
    g_autoptr(json_t) roles = json_pack("{s:s, s:s}", "bos_token", "a", "pad_token", "<pad>");

    g_assert_cmpint(bundle->end_of_text, ==, 2);

    g_autoptr(json_t) ids = tokenizer_bundle_add_special(bundle, roles, NULL);
    const char *config = g_bytes_get_data(g_hash_table_lookup(bundle->files, TOKENIZER_CONFIG_FILE), NULL);

    g_assert_cmpint(json_get_int(ids, "bos_token"), ==, 1);
    g_assert_cmpint(json_get_int(ids, "pad_token"), ==, 3);
    g_assert_cmpint(tokenizer_size(bundle->tokenizer), ==, 4);
    g_assert_nonnull(strstr(config, "PreTrainedTokenizerFast"));
}

static void test_broken_folder(void)
{
    g_autoptr(GError) error = NULL;

    put_file("model/vocab.json", "{}");
    g_assert_null(tokenizer_bundle_open(in_scratch("model"), &error));
    assert_refusal(&error, SPIN_ERROR_INPUT, "model has no tokenizer.json");
    put_file("model/tokenizer.json", "{\n  nothing");
    g_assert_null(tokenizer_bundle_open(in_scratch("model"), &error));
    assert_refusal(&error, SPIN_ERROR_INPUT, "tokenizer.json:2:");
    put_file("model/tokenizer.json", "[]");
    g_assert_null(tokenizer_bundle_open(in_scratch("model"), &error));
    assert_refusal(&error, SPIN_ERROR_INPUT, "tokenizer.json: model is missing");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tokenizer/alphabet", test_alphabet);
    g_test_add_func("/tokenizer/words", test_words);
    g_test_add_func("/tokenizer/limit", test_limit);
    g_test_add_func("/tokenizer/long-word", test_long_word);
    g_test_add_func("/tokenizer/bytes", test_bytes);
    g_test_add_func("/tokenizer/refusals", test_refusals);
    g_test_add_func("/tokenizer/refusals-of-whole-parts", test_refusals_of_whole_parts);
    g_test_add_func("/tokenizer/folder", test_reads_a_folder);
    g_test_add_func("/tokenizer/borrowed-unigram", test_borrowed_unigram);
    g_test_add_func("/tokenizer/broken-folder", test_broken_folder);
    return g_test_run();
}
