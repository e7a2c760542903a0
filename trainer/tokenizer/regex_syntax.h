/*
 * The tokenizers library reads a regular expression with Oniguruma, and Spin runs it with PCRE2. This rewrites one so
 * that PCRE2 finds the same matches, and refuses by name what it cannot rewrite.
 */
#pragma once

#include "trainer/tokenizer/common/component.h"

/* All are for PCRE2, with UTF and MULTILINE. */
typedef struct {
    /* It has a callout around each repetition and after each group, by which the work of a match can be counted. */
    char *pattern;
    /* These two match pairs of characters. They are NULL if a match may be empty, or depends on the text before it. */
    char *inner_pairs; /* A match that takes the first may take the second, or look at it. */
    char *edge_pairs;  /* A match may end with the first, or begin with the second. */
} TranslatedRegex;

/* With `is_literal`, each character stands for itself. */
bool regex_translate(Text source, bool is_literal, TranslatedRegex *result, GError **error);
void translated_regex_clear(TranslatedRegex *regex);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TranslatedRegex, translated_regex_clear)
