#include "trainer/tokenizer/bpe.h"

#include <string.h>
#include <xxhash.h>

#include "trainer/tokenizer/byte_level.h"

enum {
    CACHE_SETS = 1 << 15,
    CACHE_WAYS = 4,
    NO_SYMBOL = -1,
};

typedef struct {
    int32_t left, right, result;
} Merge;

struct Bpe {
    int32_t size;
    int32_t byte_ids[256]; /* or NO_TOKEN */
    int32_t unknown_id;    /* or NO_TOKEN */
    bool fuse_unknown;
    Merge *merges;        /* by rank: an earlier one is applied first */
    GHashTable *by_pair;  /* a set of the above */
    bool joins[256][256]; /* by the last byte of a merge's left token and the first of its right */
};

/* A word is a linked list of symbols, indexed by the place of their first byte. */
typedef struct {
    int32_t id; /* NO_TOKEN once merged into the one before */
    int32_t previous, next;
} Symbol;

typedef struct {
    int32_t rank, place;
} Candidate;

/* A word's hash picks a set of CACHE_WAYS of these, newest first. The oldest makes room, so the cache never grows. */
typedef struct {
    uint8_t bytes, count;
    char word[30];
    int32_t ids[8];
} CachedWord;

struct BpeWorker {
    const Bpe *bpe;
    CachedWord *cache;
    GArray *symbols;    /* Symbol */
    GArray *candidates; /* Candidate, as a binary heap */
};

static guint hash_pair(const void *key)
{
    const Merge *merge = key;

    return (((uint64_t)merge->left << 32 | (uint32_t)merge->right) * 0x9e3779b97f4a7c15) >> 32;
}

static gboolean same_pair(const void *first, const void *second)
{
    const Merge *a = first, *b = second;

    return a->left == b->left && a->right == b->right;
}

static int32_t id_of(const json_t *vocabulary, const char *token)
{
    const json_t *id = json_object_get(vocabulary, token);

    return id ? (int32_t)json_integer_value(id) : NO_TOKEN;
}

static bool read_vocabulary(Bpe *bpe, const json_t *model, GError **error)
{
    json_t *vocabulary = json_object_get(model, "vocab"), *id;
    const char *unknown = json_get_string(model, "unk_token"), *token;

    if (json_object_size(vocabulary) == 0)
        return fail(error, SPIN_ERROR_INPUT, "model: \"vocab\" must map tokens to their ids");
    json_object_foreach (vocabulary, token, id) {
        if (!is_token_id(id))
            return fail(error, SPIN_ERROR_INPUT, "model: the id of \"%s\" must be a number from 0 to %d", token,
                        MAX_TOKEN_ID);
        bpe->size = MAX(bpe->size, (int32_t)json_integer_value(id) + 1);
    }
    for (int byte = 0; byte < 256; byte++) {
        char spelling[8] = "";

        g_unichar_to_utf8(byte_level_character(byte), spelling);
        bpe->byte_ids[byte] = id_of(vocabulary, spelling);
    }
    bpe->unknown_id = unknown ? id_of(vocabulary, unknown) : NO_TOKEN;
    bpe->fuse_unknown = json_get_bool(model, "fuse_unk");
    if (unknown && bpe->unknown_id == NO_TOKEN && bpe_lost_bytes(bpe) > 0)
        return fail(error, SPIN_ERROR_INPUT, "model: the unk_token \"%s\" is not in the vocabulary", unknown);
    return true;
}

static bool add_merge(Bpe *bpe, size_t rank, const char *left, const char *right, const json_t *vocabulary)
{
    g_autofree char *joined = g_strconcat(left, right, NULL);
    Merge *merge = &bpe->merges[rank];

    *merge = (Merge){id_of(vocabulary, left), id_of(vocabulary, right), id_of(vocabulary, joined)};
    if (!*left || !*right || merge->left == NO_TOKEN || merge->right == NO_TOKEN || merge->result == NO_TOKEN)
        return false;
    g_hash_table_add(bpe->by_pair, merge);

    int last = byte_level_byte(g_utf8_get_char(g_utf8_prev_char(left + strlen(left))));
    int first = byte_level_byte(g_utf8_get_char(right));

    if (last >= 0 && first >= 0)
        bpe->joins[last][first] = true;
    return true;
}

/* A merge is written "a b" or ["a", "b"]. */
static bool read_merge(Bpe *bpe, size_t rank, json_t *entry, const json_t *vocabulary)
{
    const char *left = json_string_value(entry), *right = NULL;
    const char *space = left ? strchr(left, ' ') : NULL;

    if (space) {
        g_autofree char *before = g_strndup(left, space - left);

        return add_merge(bpe, rank, before, space + 1, vocabulary);
    }
    return json_unpack(entry, "[ss!]", &left, &right) == 0 && add_merge(bpe, rank, left, right, vocabulary);
}

static bool read_merges(Bpe *bpe, const json_t *model, GError **error)
{
    const json_t *merges = json_object_get(model, "merges");
    json_t *entry;
    size_t rank;

    if (!json_is_array(merges))
        return fail(error, SPIN_ERROR_INPUT, "model: \"merges\" must be a list");
    bpe->merges = g_new(Merge, json_array_size(merges));
    json_array_foreach (merges, rank, entry) {
        if (read_merge(bpe, rank, entry, json_object_get(model, "vocab")))
            continue;

        g_autofree char *written = json_to_line(entry);

        return fail(error, SPIN_ERROR_INPUT, "model: the merge %s does not join two tokens into a third", written);
    }
    return true;
}

Bpe *bpe_new(const json_t *model, GError **error)
{
    g_autoptr(Bpe) bpe = g_new0(Bpe, 1);

    bpe->by_pair = g_hash_table_new(hash_pair, same_pair);
    if (!component_check_options(
            model, "model", OPTIONS("type", "vocab", "merges", "unk_token", "fuse_unk"),
            OPTIONS("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges"),
            error) ||
        !read_vocabulary(bpe, model, error) || !read_merges(bpe, model, error))
        return NULL;
    return g_steal_pointer(&bpe);
}

void bpe_free(Bpe *bpe)
{
    if (!bpe)
        return;
    g_hash_table_unref(bpe->by_pair);
    g_free(bpe->merges);
    g_free(bpe);
}

int32_t bpe_size(const Bpe *bpe)
{
    return bpe->size;
}

int bpe_lost_bytes(const Bpe *bpe)
{
    int lost = 0;

    for (int byte = 0; byte <= 0xf4; byte++)
        lost += byte != 0xc0 && byte != 0xc1 && bpe->byte_ids[byte] == NO_TOKEN;
    return bpe->unknown_id == NO_TOKEN ? lost : 0;
}

bool bpe_never_joins(const Bpe *bpe, uint8_t left, uint8_t right)
{
    return !bpe->joins[left][right] && bpe->byte_ids[left] != NO_TOKEN && bpe->byte_ids[right] != NO_TOKEN;
}

BpeWorker *bpe_worker_new(const Bpe *bpe)
{
    BpeWorker *worker = g_new(BpeWorker, 1);

    *worker = (BpeWorker){
        .bpe = bpe,
        .cache = bpe->merges ? g_new0(CachedWord, CACHE_SETS * CACHE_WAYS) : NULL,
        .symbols = g_array_new(false, false, sizeof(Symbol)),
        .candidates = g_array_new(false, false, sizeof(Candidate)),
    };
    return worker;
}

void bpe_worker_free(BpeWorker *worker)
{
    g_array_unref(worker->candidates);
    g_array_unref(worker->symbols);
    g_free(worker->cache);
    g_free(worker);
}

static bool precedes(Candidate a, Candidate b)
{
    return a.rank != b.rank ? a.rank < b.rank : a.place < b.place;
}

static void heap_push(GArray *heap, Candidate candidate)
{
    size_t at = heap->len;
    Candidate *items = (Candidate *)g_array_set_size(heap, at + 1)->data;

    for (; at > 0 && precedes(candidate, items[(at - 1) / 2]); at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = candidate;
}

static Candidate heap_pop(GArray *heap)
{
    Candidate *items = (Candidate *)heap->data;
    size_t count = heap->len - 1, at = 0;
    Candidate first = items[0], moved = items[count];

    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && precedes(items[child + 1], items[child]);
        if (!precedes(items[child], moved))
            break;
        items[at] = items[child];
    }
    items[at] = moved;
    g_array_set_size(heap, count);
    return first;
}

/* Notes the merge, if there is one, of the symbol at `place` with the next. */
static void propose(BpeWorker *worker, const Symbol *symbols, int32_t place)
{
    if (place == NO_SYMBOL || symbols[place].next == NO_SYMBOL)
        return;

    Merge pair = {symbols[place].id, symbols[symbols[place].next].id};
    const Merge *merge = g_hash_table_lookup(worker->bpe->by_pair, &pair);

    if (merge)
        heap_push(worker->candidates, (Candidate){(int32_t)(merge - worker->bpe->merges), place});
}

/* Merges in place, and returns how many tokens are left. */
static int32_t merge_tokens(BpeWorker *worker, int32_t *ids, int32_t count)
{
    Symbol *symbols = (Symbol *)g_array_set_size(worker->symbols, count)->data;
    int32_t left = 0;

    for (int32_t i = 0; i < count; i++)
        symbols[i] = (Symbol){ids[i], i > 0 ? i - 1 : NO_SYMBOL, i + 1 < count ? i + 1 : NO_SYMBOL};
    for (int32_t i = 0; i < count; i++)
        propose(worker, symbols, i);
    while (worker->candidates->len > 0) {
        Candidate candidate = heap_pop(worker->candidates);
        const Merge *merge = &worker->bpe->merges[candidate.rank];
        Symbol *symbol = &symbols[candidate.place];

        /* An earlier merge may have taken either half. */
        if (symbol->id != merge->left || symbol->next == NO_SYMBOL || symbols[symbol->next].id != merge->right)
            continue;
        symbol->id = merge->result;
        symbols[symbol->next].id = NO_TOKEN;
        symbol->next = symbols[symbol->next].next;
        if (symbol->next != NO_SYMBOL)
            symbols[symbol->next].previous = candidate.place;
        propose(worker, symbols, symbol->previous);
        propose(worker, symbols, candidate.place);
    }
    for (int32_t i = 0; i < count; i++)
        if (symbols[i].id != NO_TOKEN)
            ids[left++] = symbols[i].id;
    return left;
}

/* Writes at most one token for each byte, and returns how many. */
static int32_t spell(const Bpe *bpe, Text word, int32_t *ids)
{
    int32_t count = 0;
    bool after_unknown = false;

    for (const char *at = word.begin; at < word.end; at++) {
        int32_t id = bpe->byte_ids[(uint8_t)*at];

        if (id != NO_TOKEN)
            ids[count++] = id;
        else if (bpe->unknown_id != NO_TOKEN && !(after_unknown && bpe->fuse_unknown))
            ids[count++] = bpe->unknown_id;
        after_unknown = id == NO_TOKEN;
    }
    return count;
}

static bool recall(const CachedWord *set, Text word, GArray *ids)
{
    for (const CachedWord *entry = set; entry < set + CACHE_WAYS; entry++) {
        if (entry->bytes == text_bytes(word) && memcmp(entry->word, word.begin, entry->bytes) == 0) {
            g_array_append_vals(ids, entry->ids, entry->count);
            return true;
        }
    }
    return false;
}

static void remember(CachedWord *set, Text word, const int32_t *ids, int32_t count)
{
    if (count > (int32_t)G_N_ELEMENTS(set->ids))
        return;
    memmove(set + 1, set, (CACHE_WAYS - 1) * sizeof *set);
    set->bytes = text_bytes(word);
    set->count = count;
    memcpy(set->word, word.begin, set->bytes);
    memcpy(set->ids, ids, count * sizeof *ids);
}

void bpe_encode(BpeWorker *worker, Text word, GArray *ids)
{
    size_t bytes = text_bytes(word), before = ids->len;
    CachedWord *set = NULL;

    if (worker->cache && bytes <= sizeof set->word)
        set = &worker->cache[XXH3_64bits(word.begin, bytes) % CACHE_SETS * CACHE_WAYS];
    if (set && recall(set, word, ids))
        return;

    int32_t *tokens = (int32_t *)g_array_set_size(ids, before + bytes)->data + before;
    int32_t count = spell(worker->bpe, word, tokens);

    if (worker->bpe->merges)
        count = merge_tokens(worker, tokens, count);
    if (set)
        remember(set, word, tokens, count);
    g_array_set_size(ids, before + count);
}
