/* One hash table of edges. A node is the place of the edge that leads to it. */
#include "trainer/tokenizer/models/trie.h"

typedef struct {
    TrieNode parent; /* TRIE_NOWHERE if the place is free */
    uint32_t token : 24, byte : 8;
    bool ends_token;
} Edge;

struct Trie {
    uint32_t places;
    Edge edges[]; /* the first is TRIE_NOWHERE's, and stays empty */
};

/* The edge's place, or the free one where it would be. */
static inline TrieNode place_of(const Trie *trie, TrieNode parent, uint8_t byte)
{
    uint64_t hash = (((uint64_t)(uint32_t)parent << 8 | byte) * 0x9e3779b97f4a7c15) >> 32;

    for (uint32_t at = 1 + (hash * trie->places >> 32);; at = at < trie->places ? at + 1 : 1)
        if (trie->edges[at].parent == TRIE_NOWHERE ||
            (trie->edges[at].parent == parent && trie->edges[at].byte == byte))
            return (TrieNode)at;
}

static void add_token(Trie *trie, const char *token, int32_t id)
{
    TrieNode node = TRIE_ROOT;

    for (; *token; token++) {
        TrieNode child = place_of(trie, node, *token);

        trie->edges[child].parent = node;
        trie->edges[child].byte = (uint8_t)*token;
        node = child;
    }
    if (node != TRIE_ROOT) {
        trie->edges[node].token = id;
        trie->edges[node].ends_token = true;
    }
}

Trie *trie_new(const json_t *vocabulary)
{
    size_t bytes = 0;
    const char *token;
    json_t *id;

    json_object_foreach ((json_t *)vocabulary, token, id)
        bytes += strlen(token);

    size_t places = bytes + bytes / 4 + 1;
    Trie *trie = g_malloc0(sizeof *trie + (places + 1) * sizeof(Edge));

    trie->places = places;
    json_object_foreach ((json_t *)vocabulary, token, id)
        add_token(trie, token, (int32_t)json_integer_value(id));
    return trie;
}

void trie_free(Trie *trie)
{
    g_free(trie);
}

TrieNode trie_step(const Trie *trie, TrieNode node, uint8_t byte)
{
    TrieNode child = place_of(trie, node, byte);

    return trie->edges[child].parent == TRIE_NOWHERE ? TRIE_NOWHERE : child;
}

TrieNode trie_walk(const Trie *trie, TrieNode node, Text text)
{
    for (const char *at = text.begin; at < text.end && node != TRIE_NOWHERE; at++)
        node = trie_step(trie, node, *at);
    return node;
}

int32_t trie_token(const Trie *trie, TrieNode node)
{
    return node != TRIE_ROOT && trie->edges[node].ends_token ? (int32_t)trie->edges[node].token : NO_TOKEN;
}

int32_t trie_find(const Trie *trie, Text token)
{
    return trie_token(trie, trie_walk(trie, TRIE_ROOT, token));
}
