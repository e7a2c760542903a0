/*
 * A word's hash picks a set of entries, and gives it a tag. The tags are kept apart, where they stay in the processor's
 * cache, so that a hit waits for one line of memory and a miss for none.
 */
#include "trainer/tokenizer/models/word_cache.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    SETS = 1 << 14,
    WAYS = 8,
    LINE_BYTES = 64,
};

typedef struct {
    uint8_t bytes, count;
    char word[30];
    int32_t ids[8];
} Entry;

G_STATIC_ASSERT(sizeof(Entry) == LINE_BYTES);

struct WordCache {
    Entry entries[SETS][WAYS];
    uint8_t tags[SETS][WAYS];
    uint8_t oldest[SETS];
    void *allocation;
};

typedef struct {
    size_t set;
    uint8_t tag; /* never 0, which marks an empty entry */
} Slot;

/* g_aligned_alloc0() would touch every page, which a small corpus never needs. */
WordCache *word_cache_new(void)
{
    char *allocation = g_malloc0(sizeof(WordCache) + LINE_BYTES);
    WordCache *cache = (WordCache *)(allocation + LINE_BYTES - (uintptr_t)allocation % LINE_BYTES);

    cache->allocation = allocation;
    return cache;
}

void word_cache_free(WordCache *cache)
{
    g_free(cache->allocation);
}

static bool fits(Text word)
{
    return text_bytes(word) <= G_SIZEOF_MEMBER(Entry, word);
}

static Slot slot_of(Text word)
{
    uint64_t hash = XXH3_64bits(word.begin, text_bytes(word));

    return (Slot){hash % SETS, (uint8_t)(hash >> 56) ?: 1};
}

bool word_cache_recall(const WordCache *cache, Text word, GArray *ids)
{
    if (!fits(word))
        return false;

    Slot slot = slot_of(word);

    for (int way = 0; way < WAYS; way++) {
        const Entry *entry = &cache->entries[slot.set][way];

        if (cache->tags[slot.set][way] == slot.tag && entry->bytes == text_bytes(word) &&
            memcmp(entry->word, word.begin, entry->bytes) == 0) {
            g_array_append_vals(ids, entry->ids, entry->count);
            return true;
        }
    }
    return false;
}

void word_cache_remember(WordCache *cache, Text word, const int32_t *ids, int32_t count)
{
    if (!fits(word) || count * sizeof *ids > G_SIZEOF_MEMBER(Entry, ids))
        return;

    Slot slot = slot_of(word);
    int way = cache->oldest[slot.set]++ % WAYS;
    Entry *entry = &cache->entries[slot.set][way];

    cache->tags[slot.set][way] = slot.tag;
    entry->bytes = text_bytes(word);
    entry->count = count;
    memcpy(entry->word, word.begin, text_bytes(word));
    memcpy(entry->ids, ids, count * sizeof *ids);
}
