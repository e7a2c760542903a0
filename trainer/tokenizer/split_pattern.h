/* The pre-tokenizer `Split`, with any pattern and behavior. */
#pragma once

#include "trainer/tokenizer/pre_tokenizer.h"

/* Immutable, so that threads can share it. */
typedef struct SplitPattern SplitPattern;

SplitPattern *split_pattern_new(const json_t *written, GError **error);
void split_pattern_free(SplitPattern *pattern);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SplitPattern, split_pattern_free)

Cut split_pattern_cut(const SplitPattern *pattern, Seam seam);

/* One thread's way through one text at a time. Its work is bounded, by a count that is the same on every machine. */
typedef struct SplitScanner SplitScanner;

SplitScanner *split_scanner_new(const SplitPattern *pattern);
void split_scanner_free(SplitScanner *scanner);
/* Each text brings an allowance of work by its length. This renews the reserve that they share. */
void split_scanner_renew(SplitScanner *scanner);
void split_scanner_begin(SplitScanner *scanner, Text text);
/* Returns the next word, which may be empty, and sets `rest` to what follows it. After an error, both are empty. */
Text split_scanner_take(SplitScanner *scanner, Text *rest, GError **error);
