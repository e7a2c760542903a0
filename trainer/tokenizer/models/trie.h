/* A vocabulary in which tokens are found byte by byte, so that one walk meets all that a text begins with. */
#pragma once

#include "trainer/tokenizer/common/component.h"

typedef struct Trie Trie;
typedef int32_t TrieNode;

enum {
    TRIE_NOWHERE = 0,
    TRIE_ROOT = -1,
};

/* Builds it from an object of ids by token. */
Trie *trie_new(const json_t *vocabulary);
void trie_free(Trie *trie);

/* Returns TRIE_NOWHERE if no token continues with that byte, or if the node is TRIE_NOWHERE. */
TrieNode trie_step(const Trie *trie, TrieNode node, uint8_t byte);
TrieNode trie_walk(const Trie *trie, TrieNode node, Text text);
/* The token that ends at `node`, or NO_TOKEN. */
int32_t trie_token(const Trie *trie, TrieNode node);
int32_t trie_find(const Trie *trie, Text token);
