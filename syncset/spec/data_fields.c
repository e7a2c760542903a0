/* The fields of `spec.train.data`, and which of them each task takes. */
#include "syncset/spec/document.h"
#include "syncset/spec/field_tables.h"

/* clang-format off */
const Field data_fields[] = {
    {"train", FIELD_PATH_LIST, offsetof(DataSpec, train),
     "Text, CSV, TSV, JSON, JSONL (gzipped too) or Parquet: a path, a glob or a list of them.",
     .fields = hub_dataset_fields},
    {"validation", FIELD_PATH_LIST, offsetof(DataSpec, validation), "The same, for validation.",
     .fields = hub_dataset_fields},
    {"validation_sets", FIELD_PATHS_MAP, offsetof(DataSpec, validation_sets), "Several of those, by name.",
     .fields = hub_dataset_fields},
    {"validation_fraction", FIELD_NUMBER, offsetof(DataSpec, validation_fraction),
     "The share of `train` to hold out, instead of `validation`.", .max = 0.99},
    {"max_rows", FIELD_INTEGER, offsetof(DataSpec, max_rows), "Keep a sample of this many rows of each set.",
     .otherwise = "all", .min = 1},
    {"split_seed", FIELD_INTEGER, offsetof(DataSpec, split_seed),
     "Seeds the choice of rows for `validation_fraction` and `max_rows`.", "0"},
    {"field", FIELD_TEXT, offsetof(DataSpec, field), "The key under which a JSON file has its records.",
     .otherwise = "the only list of records"},
    {"delimiter", FIELD_TEXT, offsetof(DataSpec, table.delimiter),
     "The character between the cells of [CSV and TSV files](data.md#csv-and-tsv); `\\t` is a tab.", .otherwise = "detected", .old_key = "sep"},
    {"quoting", FIELD_CHOICE, offsetof(DataSpec, table.quoting),
     "`minimal`: in those files, double quotes may enclose a cell. `none`: they are ordinary characters.",
     .otherwise = "`minimal`; detected between tabs", WORDS("minimal", "none")},
    {"skiprows", FIELD_INTEGER, offsetof(DataSpec, table.skiprows),
     "Lines to skip at the top of those files. The next row is the header.", .otherwise = "detected", .max = 1e9},
    {"column_names", FIELD_TEXT_LIST, offsetof(DataSpec, table.column_names),
     "The names of the columns, if those files have no header.", .old_key = "names"},
    {"text", FIELD_TEXT, offsetof(DataSpec, text), "The column to read, or a template such as `\"Q: {question}\"`.",
     .otherwise = "`text`, or the only column"},
    {"target", FIELD_TEXT, offsetof(DataSpec, target),
     "Likewise, what `seq2seq` should write; for `causal_lm`, the answer to `text`, which alone is scored."},
    {"text_pair", FIELD_TEXT, offsetof(DataSpec, text_pair), "Likewise, a second text for `classification`."},
    {"label", FIELD_TEXT, offsetof(DataSpec, label), "Likewise, the class: a string or a whole number.",
     .otherwise = "`label`, for `classification`"},
    {"max_length", FIELD_INTEGER, offsetof(DataSpec, max_length), "Tokens at which a row is cut.",
     .otherwise = "the model's limit, at most 1024", .min = 2, .max = 1 << 20},
    {"max_target_length", FIELD_INTEGER, offsetof(DataSpec, max_target_length), "Tokens at which `target` is cut.",
     .otherwise = "`max_length`", .min = 1, .max = 1 << 20},
    {"packing", FIELD_BOOL, offsetof(DataSpec, packing), "Join the rows and cut them into blocks of `max_length`.",
     "false"},
    {"shuffle", FIELD_BOOL, offsetof(DataSpec, shuffle), "A new seeded order of rows each epoch.", "true",
     .edit = EDIT_EXPERIMENT},
    {0},
};
/* clang-format on */

#define DATA "spec.train.data"

char table_spec_delimiter(const TableSpec *table)
{
    const char *text = table->delimiter ?: "";

    if (g_str_equal(text, "\\t"))
        return '\t';
    return strlen(text) == 1 && !strchr("\"\r\n", *text) ? *text : '\0';
}

const char *table_spec_stated_field(const TableSpec *table)
{
    return table->delimiter           ? "delimiter"
           : table->quoting != UNSET  ? "quoting"
           : table->skiprows != UNSET ? "skiprows"
           : table->column_names      ? "column_names"
                                      : NULL;
}

static bool check_table(const Document *document, const TableSpec *table)
{
    if (table->delimiter && !table_spec_delimiter(table))
        return REFUSE(document, DATA ".delimiter",
                      "expected one ASCII character other than a double quote or a line end, such as \";\" or \"\\t\"");
    return !table->column_names || json_array_size(table->column_names) > 0 ||
           REFUSE(document, DATA ".column_names", "names no column");
}

bool check_data(const Document *document, const TrainSpec *train)
{
    const DataSpec *data = &train->data;
    const TaskRules *rules = &task_rules[train->task];
    const char *task = task_names[train->task];

    if (!rules->takes_label && (data->label || data->text_pair))
        return REFUSE(document, data->label ? DATA ".label" : DATA ".text_pair",
                      "this goes with \"task: classification\"; %s",
                      data->label ? "to have a model write the label, name it as \"target\""
                                  : "to join two columns, make \"text\" a template such as \"{first} {second}\"");
    if (rules->takes_label && data->target)
        return REFUSE(document, DATA ".target", "%s has no target text; name the class as \"label\"", task);
    if (rules->needs_target && !data->target)
        return REFUSE(document, DATA, "%s needs \"target\", the column of what the model should write", task);
    if (data->max_target_length != UNSET && !data->target)
        return REFUSE(document, DATA ".max_target_length", "this goes with \"target\"");
    if (data->packing && (rules->takes_label || data->target))
        return REFUSE(document, DATA ".packing", "rows with a %s cannot be packed; they are never padded in any case",
                      rules->takes_label ? "label" : "target");
    if (!rules->has_perplexity && g_str_has_suffix(train->args.metric_for_best_model ?: "", "perplexity"))
        return REFUSE(document, "spec.train.args.metric_for_best_model", "%s has no perplexity; use loss or accuracy",
                      task);
    return check_table(document, &data->table);
}
