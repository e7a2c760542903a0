#include "trainer/tokenizer/vocab_file.h"

#include "trainer/tokenizer/special_tokens.h"

/* Other classes keep a file of this name too, and split texts in ways of their own. */
static bool check_class(const json_t *config, GError **error)
{
    const char *name = json_get_string(config, "tokenizer_class")
                           ?: json_object_get(config, "word_tokenizer_type") ? "BertJapaneseTokenizer"
                                                                             : "BertTokenizer";

    return g_str_has_prefix(name, "BertTokenizer") || g_str_has_prefix(name, "DistilBertTokenizer") ||
           fail(error, SPIN_ERROR_INPUT,
                "the vocabulary of a %.80s cannot be read; save a tokenizer.json beside it with Transformers' "
                "save_pretrained()",
                name);
}

/* A token's id is the number of its line, or of the last one if it is repeated. */
static json_t *read_tokens(Text text)
{
    json_t *vocabulary = json_object();
    json_int_t id = 0;

    for (const char *line = text.begin; line < text.end; id++) {
        const char *end = memchr(line, '\n', text.end - line) ?: text.end;

        json_object_setn_new(vocabulary, line, end - line - (end > line && end[-1] == '\r'), json_integer(id));
        line = end + (end < text.end);
    }
    return vocabulary;
}

json_t *vocab_file_define(Text text, const json_t *config, GError **error)
{
    enum {
        UNK,
        CLS,
        SEP,
        PAD, /* A vocabulary may lack this one and the next. */
        MASK,
        N_ROLES
    };
    static const char *const roles[][2] = {
        [UNK] = {"unk_token", "[UNK]"}, [CLS] = {"cls_token", "[CLS]"},    [SEP] = {"sep_token", "[SEP]"},
        [PAD] = {"pad_token", "[PAD]"}, [MASK] = {"mask_token", "[MASK]"},
    };

    if (!check_class(config, error))
        return NULL;
    if (!g_utf8_validate_len(text.begin, text_bytes(text), NULL)) {
        fail(error, SPIN_ERROR_INPUT, "it is not text in UTF-8; copy or download it again");
        return NULL;
    }
    if (text_bytes(text) >= 3 && memcmp(text.begin, "\xef\xbb\xbf", 3) == 0)
        text.begin += 3;

    g_autoptr(json_t) vocabulary = read_tokens(text), added = json_array();
    const char *tokens[N_ROLES];
    json_t *ids[N_ROLES];

    for (int role = 0; role < N_ROLES; role++) {
        tokens[role] = token_content(json_object_get(config, roles[role][0])) ?: roles[role][1];
        ids[role] = json_object_get(vocabulary, tokens[role]);
        if (!ids[role] && role < PAD) {
            fail(error, SPIN_ERROR_INPUT, "no line is \"%.80s\", the %s, so it is not a vocabulary of BERT's kind",
                 tokens[role], roles[role][0]);
            return NULL;
        }
        if (ids[role] && !added_token_find(added, tokens[role]))
            json_array_append_new(added, json_pack("{sO ss sb sb sb sb sb}", "id", ids[role], "content", tokens[role],
                                                   "special", true, "normalized", false, "single_word", false, "lstrip",
                                                   false, "rstrip", false));
    }

    /* The class then puts settings such as `do_lower_case` into the normalizer. */
    json_t *normalizer = json_pack("{ss sb sb sn sb}", "type", "BertNormalizer", "clean_text", true,
                                   "handle_chinese_chars", true, "strip_accents", "lowercase", true);
    json_t *frame = json_pack("{ss s[sO] s[sO]}", "type", "BertProcessing", "cls", tokens[CLS], ids[CLS], "sep",
                              tokens[SEP], ids[SEP]);
    json_t *decoder = json_pack("{ss ss sb}", "type", "WordPiece", "prefix", "##", "cleanup", true);
    json_t *model = json_pack("{ss ss ss si sO}", "type", "WordPiece", "unk_token", tokens[UNK],
                              "continuing_subword_prefix", "##", "max_input_chars_per_word", 100, "vocab", vocabulary);

    return json_pack("{ss sO so s{ss} so so so}", "version", "1.0", "added_tokens", added, "normalizer", normalizer,
                     "pre_tokenizer", "type", "BertPreTokenizer", "post_processor", frame, "decoder", decoder, "model",
                     model);
}
