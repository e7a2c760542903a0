#include "trainer/data/formats.h"

static json_t *parse_text(Text row, GError **error)
{
    json_t *record = json_object();

    json_object_set_new_nocheck(record, "text", json_stringn_nocheck(row.begin, text_bytes(row)));
    return record;
}

static json_t *parse_json(Text row, GError **error)
{
    json_error_t fault;
    g_autoptr(json_t) record =
        json_loadb(row.begin, text_bytes(row), JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);

    if (json_is_object(record))
        return g_steal_pointer(&record);
    if (record)
        fail(error, SPIN_ERROR_INPUT, "each line must be one JSON object, such as {\"text\": \"...\"}");
    else
        fail(error, SPIN_ERROR_INPUT, "bad JSON at column %d: %s; each line must be one whole object", fault.column,
             fault.text);
    return NULL;
}

static const DataFormat plain_text = {.name = "text", .parse_row = parse_text};

static const struct {
    const char *ending;
    DataFormat format;
} endings[] = {
    {".jsonl", {.name = "JSONL", .is_table = true, .parse_row = parse_json}},
    {".ndjson", {.name = "JSONL", .is_table = true, .parse_row = parse_json}},
    {".jsonlines", {.name = "JSONL", .is_table = true, .parse_row = parse_json}},
    {".json", {.name = "JSON"}},
    {".csv", {.name = "CSV"}},
    {".tsv", {.name = "TSV"}},
    {".parquet", {.name = "Parquet"}},
    {".arrow", {.name = "Arrow"}},
    {".xlsx", {.name = "Excel"}},
    {".gz", {.name = "gzip"}},
    {".bz2", {.name = "bzip2"}},
    {".xz", {.name = "xz"}},
    {".zst", {.name = "Zstandard"}},
    {".zip", {.name = "zip"}},
};

const DataFormat *data_format_of(const char *path, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);

    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
        if (!g_str_has_suffix(lower, endings[i].ending))
            continue;
        if (endings[i].format.parse_row)
            return &endings[i].format;
        fail(error, SPIN_ERROR_INPUT,
             "%s: %s files are not supported yet; give plain text, or a .jsonl file with one object a line", path,
             endings[i].format.name);
        return NULL;
    }
    return &plain_text;
}
