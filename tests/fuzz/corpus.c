/* A line of options (j for JSONL, p for packing), a line with `data.text` or nothing, then the data file. */
#include "trainer/data/corpus.h"
#include "tests/fuzz/support/input.h"
#include "trainer/data/rows.h"
#include "trainer/tokenizer/bundle.h"

enum {
    MAX_LENGTH = 8
};

static void check_rows(const json_t *counts, const char *path)
{
    g_autoptr(RowFile) rows = row_file_open(path, NULL);
    int64_t accounted = json_get_int(counts, "rows_kept");
    const char *reason;
    json_t *count;

    json_object_foreach (json_object_get(counts, "rows_dropped"), reason, count)
        accounted += json_integer_value(count);
    g_assert_cmpint(accounted, ==, json_get_int(counts, "rows_read"));
    g_assert_cmpint(row_file_count(rows), ==, json_get_int(counts, "rows"));
    g_assert_cmpint(row_file_longest(rows), <=, MAX_LENGTH);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static TokenizerBundle *bundle;
    Text input = {(const char *)data, (const char *)data + bytes};
    g_autofree char *options = input_take_line(&input), *text = input_take_line(&input);
    const char *path = input_file(strchr(options, 'j') ? "data.jsonl" : "data.txt", input.begin, text_bytes(input));
    g_autoptr(json_t) patterns = json_pack("[s]", path);
    g_autoptr(GPtrArray) sources = data_sources_find(patterns, NULL);
    g_autofree char *rows_path = g_build_filename(input_folder(), "train.rows", NULL);
    g_autoptr(GError) error = NULL;

    /* A spec holds nothing but UTF-8. */
    if (!sources || !g_utf8_validate(text, -1, NULL))
        return 0;
    bundle = bundle ?: tokenizer_bundle_open(TOKENIZER_BYTES, NULL);

    CorpusSettings settings = {bundle->tokenizer, bundle->end_of_text,  *text ? text : NULL,
                               MAX_LENGTH,        strchr(options, 'p'), .threads = 1};
    g_autoptr(json_t) counts = corpus_tokenize(sources, &settings, rows_path, &error);
    if (accepted(counts, error))
        check_rows(counts, rows_path);
    return 0;
}
