/* SentencePiece's way of writing spaces, which the pre-tokenizer and the decoder both declare. */
#pragma once

#include "trainer/tokenizer/common/component.h"

#define METASPACE_OPTIONS "type", "replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split"

/* Before which stretches of a text a space is put. */
typedef enum {
    PREFIX_NEVER,
    PREFIX_FIRST,
    PREFIX_ALWAYS,
} Prefix;

typedef struct {
    const char *space; /* one character, borrowed */
    Prefix prefix;
} Metaspace;

bool metaspace_read(const json_t *written, const char *role, Metaspace *metaspace, GError **error);
