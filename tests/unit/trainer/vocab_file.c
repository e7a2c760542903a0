/* A tokenizer that is only BERT's vocab.txt. */
#include "tests/unit/trainer/data_scratch.h"
#include "trainer/tokenizer/bundle.h"
#include "trainer/tokenizer/framing.h"

#define TOKENS "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n\n##b\nAb\n"

static TokenizerBundle *open_with(const char *tokens, const char *config, GError **error)
{
    put_file("model/vocab.txt", tokens);
    put_file("model/" TOKENIZER_CONFIG_FILE, quoted(config));
    return tokenizer_bundle_open(in_scratch("model"), error);
}

static void assert_pair(const TokenizerBundle *bundle, const char *expected)
{
    g_autoptr(Encoder) encoder = encoder_new(bundle->tokenizer);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    g_autoptr(GString) written = g_string_new(NULL);
    int type_zero;

    encode_pair(encoder, tokenizer_frame(bundle->tokenizer), text_of_string("Ab [MASK]"), text_of_string("á?"), 20, ids,
                &type_zero);
    for (int i = 0; i < (int)ids->len; i++)
        g_string_append_printf(written, "%s%d", i == type_zero ? "|" : "", g_array_index(ids, int32_t, i));
    g_assert_cmpstr(written->str, ==, expected);
}

static void test_ids(void)
{
    static const char *const cases[][3] = {
        {TOKENS, "{}", "25743|513"},
        {TOKENS, "{'tokenizer_class': 'DistilBertTokenizerFast', 'do_lower_case': false}", "2843|113"},
        {TOKENS, "{'cls_token': '[PAD]'}", "05743|513"},
        {"\xef\xbb\xbf[UNK]\r\n[PAD]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\na\r\n\r\n##b", "{}", "25743|503"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(TokenizerBundle) bundle = open_with(cases[i][0], cases[i][1], NULL);
        size_t bytes;
        const char *saved = g_bytes_get_data(g_hash_table_lookup(bundle->files, TOKENIZER_FILE), &bytes);
        g_autoptr(TokenizerBundle) again = tokenizer_bundle_open(put_bytes("saved.json", saved, bytes), NULL);

        assert_pair(bundle, cases[i][2]);
        assert_pair(again, cases[i][2]);
        g_assert_false(g_hash_table_contains(bundle->files, "vocab.txt"));
    }
}

static void test_refusals(void)
{
    static const char *const cases[][3] = {
        {TOKENS, "{'tokenizer_class': 'MPNetTokenizer'}",
         "vocab.txt: the vocabulary of a MPNetTokenizer cannot be read"},
        {TOKENS, "{'word_tokenizer_type': 'mecab'}", "of a BertJapaneseTokenizer"},
        {"[UNK]\n[SEP]\n", "{}", "no line is '[CLS]', the cls_token"},
        {"", "{}", "no line is '[UNK]'"},
        {TOKENS "\xff\n", "{}", "not text in UTF-8"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(open_with(cases[i][0], cases[i][1], &error));
        assert_refusal(&error, SPIN_ERROR_INPUT, cases[i][2]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/vocab-file/ids", test_ids);
    g_test_add_func("/vocab-file/refusals", test_refusals);
    return g_test_run();
}
