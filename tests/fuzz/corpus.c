/*
 * A line with the file's name, a line of options (p for packing, v to hold rows out, m for a sample, f for a field, w
 * to mix the file with itself; a, t, l or r for answers, translations, labelled pairs or preferences; d, q, s and n for
 * a table's delimiter, quoting, skiprows and names), a line with `data.text` or nothing, then the data file. DuckDB,
 * not Spin, parses Parquet.
 */
#include "trainer/data/corpus.h"
#include "tests/fuzz/support/input.h"
#include "trainer/data/rows.h"
#include "trainer/tokenizer/bundle.h"

#define TEMPLATE                                                                                                       \
    "{% for m in messages %}{{ m.role[0] }}{{ m.content }}{{ eos_token }}{% endfor %}{{ 'a' if add_generation_prompt " \
    "}}"

enum {
    MAX_LENGTH = 8
};

static void check_file(const RowSummary *summary, const char *path)
{
    g_autoptr(RowFile) rows = row_file_open(path, NULL);
    int64_t accounted = summary->data.rows_kept;

    for (DropReason reason = 0; reason < N_DROP_REASONS; reason++)
        accounted += row_summary_dropped(summary, reason);
    g_assert_cmpint(accounted, ==, summary->data.rows_read);
    g_assert_cmpint(row_file_count(rows), ==, summary->rows);
    g_assert_cmpint(row_file_longest(rows), <=, (row_file_kind(rows) == ROWS_PAIRED ? 2 : 1) * MAX_LENGTH);
}

static const char *known_name(const char *name)
{
    static const char *const names[] = {"data.jsonl", "data.json", "data.csv", "data.tsv", NULL};

    return g_strv_contains(names, name) ? name : "data.txt";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static TokenizerBundle *bundle;
    static ChatFormat *chat;
    Text input = {(const char *)data, (const char *)data + bytes};
    g_autofree char *name = input_take_line(&input), *options = input_take_line(&input),
                    *text = input_take_line(&input);
    g_autoptr(json_t) patterns = json_pack("[s]", input_file(known_name(name), input.begin, text_bytes(input)));
    g_autoptr(GPtrArray) sources = data_sources_find(patterns, NULL);
    g_autofree char *main_path = g_build_filename(input_folder(), "train.rows", NULL);
    g_autofree char *held_out_path = g_build_filename(input_folder(), "validation.rows", NULL);
    const char *paths[N_PARTS] = {main_path, held_out_path};
    g_autoptr(GError) error = NULL;

    /* A spec holds nothing but UTF-8. */
    if (!sources || !g_utf8_validate(text, -1, NULL))
        return 0;
    if (!bundle) {
        g_autoptr(json_t) templates = json_pack("{s:s}", CHAT_TEMPLATE_DEFAULT, TEMPLATE);

        bundle = tokenizer_bundle_open(TOKENIZER_BYTES, NULL);
        tokenizer_bundle_set_chat_templates(bundle, templates, "template");
        chat = chat_format_new(bundle, NULL);
    }

    g_autoptr(json_t) names = strchr(options, 'n') ? json_pack("[s, s]", "text", "second") : NULL;
    TableSpec table = {strchr(options, 'd') ? ";" : NULL, strchr(options, 'q') ? QUOTING_NONE : UNSET,
                       strchr(options, 's') ? 1 : UNSET, names};
    CorpusSettings settings = {
        .tokenizer = bundle->tokenizer,
        .end_of_text = bundle->end_of_text,
        .text = *text ? text : NULL,
        .chat = chat,
        .max_length = MAX_LENGTH,
        .max_example_length = MAX_LENGTH,
        .max_target_length = MAX_LENGTH,
        .packing = strchr(options, 'p'),
        .threads = 1,
        .field = strchr(options, 'f') ? "data" : NULL,
        .table = &table,
        .split = {strchr(options, 'v') ? 0.4 : 0, strchr(options, 'm') ? 2 : 0},
    };

    if (!settings.packing && strchr(options, 'l')) {
        settings.kind = ROWS_LABELLED;
        settings.text_pair = "second";
        settings.label = "label";
    } else if (!settings.packing && strchr(options, 'r')) {
        settings.kind = ROWS_PAIRED;
    } else if (!settings.packing && strpbrk(options, "at")) {
        settings.kind = strchr(options, 'a') ? ROWS_ANSWERED : ROWS_TRANSLATED;
        settings.target = "second";
        settings.max_target_length = MAX_LENGTH / 2;
    }

    bool is_mixed = strchr(options, 'w');
    CorpusEntry first = {name, sources, is_mixed ? 1 : 0, settings}, second = {name, sources, 2.5, settings};
    GPtrArray entries = {(void *[]){&first, &second}, is_mixed ? 2 : 1};
    g_autoptr(GPtrArray) summaries = corpus_tokenize(&entries, paths, &error);

    if (accepted(summaries, error))
        for (int part = 0; part < split_part_count(&settings.split); part++)
            check_file(summaries->pdata[part], paths[part]);
    return 0;
}
