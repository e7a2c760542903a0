/* A regular expression on the first line, and a text. It is refused, or its words are the text, or it gives up. */
#include "trainer/tokenizer/split_pattern.h"
#include "tests/fuzz/support/input.h"

static void split(const SplitPattern *pattern, Text text)
{
    g_autoptr(GError) error = NULL;
    SplitScanner *scanner = split_scanner_new(pattern);

    split_scanner_renew(scanner);
    for (split_scanner_begin(scanner, text); text.begin < text.end;) {
        const char *begin = text.begin;
        Text word = split_scanner_take(scanner, &text, &error);

        g_assert_true(error || (word.begin == begin && word.end == text.begin));
    }
    split_scanner_free(scanner);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    Text input = {(const char *)data, (const char *)data + bytes};
    g_autofree char *line = input_take_line(&input), *regex = g_utf8_make_valid(line, -1);
    g_autofree char *text = g_utf8_make_valid(input.begin, (gssize)text_bytes(input));
    g_autoptr(json_t) written = json_pack("{s:{s:s}, s:s}", "pattern", "Regex", regex, "behavior", "MergedWithNext");
    g_autoptr(GError) error = NULL;
    g_autoptr(SplitPattern) pattern = split_pattern_new(written, &error);

    if (accepted(pattern, error)) {
        split(pattern, text_of_string(text));
        split_pattern_cut(pattern, (Seam){'a', ' '});
    }
    return 0;
}
