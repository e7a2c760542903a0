#include "trainer/tokenizer/added_tokens.h"

#include <string.h>
#include <xxhash.h>

typedef struct {
    Text text; /* It is the key of the tables, and lies in `content`. */
    int32_t id;
    bool strips_left, strips_right, is_special;
    char content[];
} AddedToken;

/* Thousands of tokens may begin alike, as Gemma's "<unused1>" and so on do, but they have few lengths. */
typedef struct {
    GHashTable *tokens;                 /* a set of AddedTokens */
    GSList *lengths_by_first_byte[256]; /* longest first */
} TokenSet;

struct AddedTokens {
    TokenSet passes[N_PASSES];
    size_t longest_bytes;
    int32_t size;
    bool skips_special;
};

static guint hash_text(const void *text)
{
    return (guint)XXH3_64bits(((const Text *)text)->begin, text_bytes(*(const Text *)text));
}

static gboolean are_equal(const void *left, const void *right)
{
    Text a = *(const Text *)left, b = *(const Text *)right;

    return text_bytes(a) == text_bytes(b) && memcmp(a.begin, b.begin, text_bytes(a)) == 0;
}

static int longest_first(const void *left, const void *right)
{
    size_t a = GPOINTER_TO_SIZE(left), b = GPOINTER_TO_SIZE(right);

    return (a < b) - (a > b);
}

static bool is_taken(const AddedTokens *tokens, AddedPass pass, Text sought, int32_t id)
{
    const AddedToken *token = g_hash_table_lookup(tokens->passes[pass].tokens, &sought);

    return token && token->id != id;
}

static bool add_token(AddedTokens *tokens, const json_t *entry, const json_t *vocabulary, const Normalizer *normalizer,
                      GError **error)
{
    const char *content = json_get_string(entry, "content");

    if (!content || !*content || !is_token_id(json_object_get(entry, "id")))
        return fail(error, SPIN_ERROR_INPUT, "added_tokens: each needs an \"id\" and a \"content\"");

    g_autofree char *role = g_strdup_printf("added token \"%s\"", content);
    int32_t id = (int32_t)json_get_int(entry, "id");
    /* The tokenizers library numbers them itself, so with any other id the file would mean two things. */
    int32_t expected_id = json_object_get(vocabulary, content)
                              ? (int32_t)json_get_int(vocabulary, content)
                              : MAX(tokens->size, (int32_t)json_object_size(vocabulary));

    if (!component_check_options(entry, role, OPTIONS("id", "content", "special", "normalized", "lstrip", "rstrip"),
                                 OPTIONS("single_word"), error))
        return false;
    if (id != expected_id)
        return fail(error, SPIN_ERROR_INPUT, "%s has the id %d, but its place in the file gives it %d", role, id,
                    expected_id);

    g_auto(NormalizerRoom) room = normalizer_room_new();
    AddedPass pass = json_get_bool(entry, "normalized") ? PASS_NORMALIZED : PASS_RAW;
    Text sought = {content, content + json_string_length(json_object_get(entry, "content"))};

    if (pass == PASS_NORMALIZED && !normalizer_is_empty(normalizer)) {
        sought = normalize(normalizer, sought, false, &room);
        if (text_bytes(sought) == 0 || is_taken(tokens, pass, sought, id))
            return fail(error, SPIN_ERROR_INPUT, "%s is empty, or the same as another, once it is normalized", role);
    }

    size_t bytes = text_bytes(sought);
    AddedToken *token = g_malloc(sizeof *token + bytes);
    GSList **lengths = &tokens->passes[pass].lengths_by_first_byte[(uint8_t)*sought.begin];

    token->id = id;
    token->strips_left = json_get_bool(entry, "lstrip");
    token->strips_right = json_get_bool(entry, "rstrip");
    token->is_special = json_get_bool(entry, "special");
    token->text = (Text){token->content, token->content + bytes};
    memcpy(token->content, sought.begin, bytes);
    g_hash_table_add(tokens->passes[pass].tokens, token);
    if (!g_slist_find(*lengths, GSIZE_TO_POINTER(bytes)))
        *lengths = g_slist_insert_sorted(*lengths, GSIZE_TO_POINTER(bytes), longest_first);
    tokens->longest_bytes = MAX(tokens->longest_bytes, bytes);
    tokens->size = MAX(tokens->size, id + 1);
    return true;
}

AddedTokens *added_tokens_new(const json_t *list, const json_t *vocabulary, const Normalizer *normalizer,
                              GError **error)
{
    g_autoptr(AddedTokens) tokens = g_new0(AddedTokens, 1);
    json_t *entry;
    size_t index;

    for (AddedPass pass = 0; pass < N_PASSES; pass++)
        tokens->passes[pass].tokens = g_hash_table_new_full(hash_text, are_equal, g_free, NULL);
    if (list && !json_is_array(list)) {
        fail(error, SPIN_ERROR_INPUT, "added_tokens must be a list");
        return NULL;
    }
    json_array_foreach (list, index, entry)
        if (!add_token(tokens, entry, vocabulary, normalizer, error))
            return NULL;
    return g_steal_pointer(&tokens);
}

void added_tokens_free(AddedTokens *tokens)
{
    if (!tokens)
        return;
    for (TokenSet *set = tokens->passes; set < tokens->passes + N_PASSES; set++) {
        g_hash_table_unref(set->tokens);
        for (size_t i = 0; i < G_N_ELEMENTS(set->lengths_by_first_byte); i++)
            g_slist_free(set->lengths_by_first_byte[i]);
    }
    g_free(tokens);
}

void added_tokens_skip_special(AddedTokens *tokens, bool skips)
{
    tokens->skips_special = skips;
}

int32_t added_tokens_size(const AddedTokens *tokens)
{
    return tokens->size;
}

/* The longest token of this pass that `text` begins with. */
static inline const AddedToken *token_at(const AddedTokens *tokens, AddedPass pass, Text text)
{
    const TokenSet *set = &tokens->passes[pass];

    for (const GSList *link = set->lengths_by_first_byte[(uint8_t)*text.begin]; link; link = link->next) {
        size_t bytes = GPOINTER_TO_SIZE(link->data);
        const AddedToken *token = bytes <= text_bytes(text)
                                      ? g_hash_table_lookup(set->tokens, &(Text){text.begin, text.begin + bytes})
                                      : NULL;

        if (token)
            return token;
    }
    return NULL;
}

int32_t added_tokens_find(const AddedTokens *tokens, AddedPass pass, Text text, Text *match)
{
    if (g_hash_table_size(tokens->passes[pass].tokens) == 0)
        return NO_TOKEN;
    for (const char *at = text.begin; at < text.end; at++) {
        const AddedToken *token = token_at(tokens, pass, (Text){at, text.end});

        if (!token)
            continue;
        if (token->is_special && tokens->skips_special) {
            at += text_bytes(token->text) - 1;
            continue;
        }
        *match = (Text){at, at + text_bytes(token->text)};
        while (token->strips_left && match->begin > text.begin &&
               is_white_space(g_utf8_get_char(g_utf8_prev_char(match->begin))))
            match->begin = g_utf8_prev_char(match->begin);
        while (token->strips_right && match->end < text.end && is_white_space(g_utf8_get_char(match->end)))
            match->end = g_utf8_next_char(match->end);
        return token->id;
    }
    return NO_TOKEN;
}

bool added_tokens_may_touch(const AddedTokens *tokens, Text text, const char *at)
{
    size_t reach = tokens->longest_bytes;

    if ((size_t)(text.end - at) < reach)
        return true;
    for (const char *begin = at - MIN(reach, (size_t)(at - text.begin)); begin <= at; begin++) {
        for (AddedPass pass = 0; pass < N_PASSES; pass++) {
            const AddedToken *token = token_at(tokens, pass, (Text){begin, text.end});

            if (token && begin + text_bytes(token->text) >= at)
                return true;
        }
    }
    return false;
}

static bool reaches(const AddedToken *token, Seam seam)
{
    Text content = token->text;

    FOR_CHARACTERS (at, content) {
        const char *next = g_utf8_next_char(at);

        if (g_utf8_get_char(at) == seam.before && (next == content.end || g_utf8_get_char(next) == seam.after))
            return true;
    }
    return false;
}

bool added_tokens_may_reach(const AddedTokens *tokens, Seam seam)
{
    GHashTableIter tokens_left;
    void *token;

    for (g_hash_table_iter_init(&tokens_left, tokens->passes[PASS_NORMALIZED].tokens);
         g_hash_table_iter_next(&tokens_left, &token, NULL);)
        if (reaches(token, seam))
            return true;
    return false;
}
