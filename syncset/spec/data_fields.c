/* The fields of `spec.train.data` and of its entries. */
#include "syncset/spec/field_tables.h"

static bool names_a_model(const char *text)
{
    return is_hub_id(text) && !g_regex_match_simple("\\.(jinja2?|j2|json|txt)$", text, G_REGEX_CASELESS, 0);
}

/* clang-format off */
/* These say how files are read, so an entry has them too. `base` is the offset of the DataSpec. */
#define READING_FIELDS(base) \
    {"field", FIELD_TEXT, (base) + offsetof(DataSpec, field), "The key under which a JSON file has its records.", \
     .otherwise = "the only list of records"}, \
    {"delimiter", FIELD_TEXT, (base) + offsetof(DataSpec, table.delimiter), \
     "The character between the cells of [CSV and TSV files](data.md#csv-and-tsv); `\\t` is a tab.", \
     .otherwise = "detected", .old_key = "sep"}, \
    {"quoting", FIELD_CHOICE, (base) + offsetof(DataSpec, table.quoting), \
     "`minimal`: in those files, double quotes may enclose a cell. `none`: they are ordinary characters.", \
     .otherwise = "`minimal`; detected between tabs", WORDS("minimal", "none")}, \
    {"skiprows", FIELD_INTEGER, (base) + offsetof(DataSpec, table.skiprows), \
     "Lines to skip at the top of those files. The next row is the header.", .otherwise = "detected", .max = 1e9}, \
    {"column_names", FIELD_TEXT_LIST, (base) + offsetof(DataSpec, table.column_names), \
     "The names of the columns, if those files have no header.", .old_key = "names"}, \
    {"text", FIELD_TEXT, (base) + offsetof(DataSpec, text), \
     "The column to read, or a template such as `\"Q: {question}\"`.", .otherwise = "`text`, or the only column"}, \
    {"target", FIELD_TEXT, (base) + offsetof(DataSpec, target), \
     "Likewise, what `seq2seq` should write; for `causal_lm`, the answer to `text`, which alone is scored."}, \
    {"text_pair", FIELD_TEXT, (base) + offsetof(DataSpec, text_pair), "Likewise, a second text for `classification`."}, \
    {"label", FIELD_TEXT, (base) + offsetof(DataSpec, label), "Likewise, the class, or [the scores or labels](classification.md#writing-labels).", \
     .otherwise = "`label`, for `classification`"}, \
    {"messages", FIELD_TEXT, (base) + offsetof(DataSpec, messages), "The column of [conversations](chat.md).", \
     .otherwise = "`messages` or `conversations`"}, \
    {"prompt", FIELD_TEXT, (base) + offsetof(DataSpec, prompt), \
     "The column of [prompts](chat.md#other-layouts), as text or turns, which are not scored.", \
     .otherwise = "`prompt`; in `dpo`, without that column, what the two answers share"}, \
    {"completion", FIELD_TEXT, (base) + offsetof(DataSpec, completion), "The column of their answers.", \
     .otherwise = "`completion`"}, \
    {"chosen", FIELD_TEXT, (base) + offsetof(DataSpec, chosen), \
     "For [`dpo`](dpo.md), the column of the preferred answers, as text or turns.", .otherwise = "`chosen`"}, \
    {"rejected", FIELD_TEXT, (base) + offsetof(DataSpec, rejected), "The column of the other answers.", \
     .otherwise = "`rejected`"}, \
    {"tools", FIELD_TEXT, (base) + offsetof(DataSpec, tools), "The column of a conversation's tools.", \
     .otherwise = "`tools`, if there is one"}

static const Field entry_fields[] = {
    {"path", FIELD_PATH_LIST, offsetof(DataEntry, path), "A path, a glob or a list of them."},
    {"dataset", FIELD_TEXT, offsetof(DataEntry, hub.dataset), "The id of a data set on the Hub, in place of `path`."},
    {"name", FIELD_TEXT, offsetof(DataEntry, hub.name), "One of its configurations.", .otherwise = "its default"},
    {"data_dir", FIELD_TEXT, offsetof(DataEntry, hub.data_dir), "One of its folders, in place of a configuration."},
    {"split", FIELD_TEXT, offsetof(DataEntry, hub.split), "One of its splits.",
     .otherwise = "`train` for training, else `validation`"},
    {"revision", FIELD_TEXT, offsetof(DataEntry, hub.revision), "A branch, tag or commit.", .otherwise = "`main`"},
    {"weight", FIELD_NUMBER, offsetof(DataEntry, weight), "Its share of the training rows, relative to the other entries.",
     .otherwise = "1; if no entry has a weight, each row is used once", .max = 1e9},
    READING_FIELDS(offsetof(DataEntry, data)),
    {0},
};

const Field data_fields[] = {
    {"train", FIELD_PATH_LIST, offsetof(DataSpec, train),
     "[Data files](data.md#files): a path, a glob, [an entry](data.md#mixing-data-sets) or a list of them.",
     .fields = entry_fields},
    {"validation", FIELD_PATH_LIST, offsetof(DataSpec, validation), "The same, for validation.",
     .fields = entry_fields},
    {"validation_sets", FIELD_PATHS_MAP, offsetof(DataSpec, validation_sets), "Several of those, by name.",
     .fields = entry_fields},
    {"validation_fraction", FIELD_NUMBER, offsetof(DataSpec, validation_fraction),
     "The share of `train` to hold out, instead of `validation`.", .max = 0.99},
    {"max_rows", FIELD_INTEGER, offsetof(DataSpec, max_rows), "Keep a sample of this many rows of each set.",
     .otherwise = "all", .min = 1},
    {"split_seed", FIELD_INTEGER, offsetof(DataSpec, split_seed),
     "Seeds the choice of rows for `validation_fraction` and `max_rows`.", "0"},
    READING_FIELDS(0),
    {"chat_template", FIELD_PATH, offsetof(DataSpec, chat_template),
     "A Jinja file, or the folder or Hub id of a model to take [the template](chat.md#the-template) from.",
     .otherwise = "the tokenizer's", .or_name = names_a_model},
    {"template_date", FIELD_TEXT, offsetof(DataSpec, template_date),
     "The day that a chat template prints as today, such as `2025-01-31`.", .otherwise = "that of the first `apply`"},
    {"score", FIELD_CHOICE, offsetof(DataSpec, score),
     "[What the loss covers](chat.md#what-is-scored): the assistant's turns, the last of them, all tokens, or all but a prompt column's.", "assistant",
     WORDS("assistant", "last", "all", "unprompted")},
    {"add_eos", FIELD_CHOICE, offsetof(DataSpec, add_eos),
     "Ends each row with [the end token](data.md#the-end-token). `auto`: in `dpo`, and in `causal_lm` with a target, a template or `packing`.",
     "auto", WORDS("auto", "true", "false")},
    {"max_length", FIELD_INTEGER, offsetof(DataSpec, max_length), "Tokens at which a row is cut.",
     .otherwise = "the model's limit; for plain text and `classification`, at most 1024", .min = 2, .max = 1 << 20},
    {"max_target_length", FIELD_INTEGER, offsetof(DataSpec, max_target_length), "Tokens at which `target` is cut.",
     .otherwise = "`max_length`", .min = 1, .max = 1 << 20},
    {"max_unknown", FIELD_NUMBER, offsetof(DataSpec, max_unknown),
     "The largest share of tokens that may be [unknown to the tokenizer](data.md#unknown-text).", "0.1", .max = 1},
    {"packing", FIELD_BOOL, offsetof(DataSpec, packing), "[Packs](data.md#packing) the rows into blocks of `max_length`.",
     "false"},
    {"shuffle", FIELD_BOOL, offsetof(DataSpec, shuffle), "A new seeded order of rows each epoch.", "true",
     .edit = EDIT_EXPERIMENT},
    {"legacy_rows", FIELD_BOOL, offsetof(DataSpec, legacy_rows),
     "Makes rows [as the first release did](data.md#runs-of-the-first-release), so that its runs can go on.", "false"},
    {0},
};
/* clang-format on */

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

const char *data_stated_column(const DataSpec *data)
{
    return data->messages     ? "messages"
           : data->prompt     ? "prompt"
           : data->completion ? "completion"
           : data->text       ? "text"
           : data->target     ? "target"
           : data->text_pair  ? "text_pair"
           : data->label      ? "label"
           : data->chosen     ? "chosen"
           : data->rejected   ? "rejected"
                              : NULL;
}

size_t data_entry_count(const json_t *source)
{
    return json_is_object(source) ? 1 : json_array_size(source);
}

/* An entry that names a column takes none of the section's, since its files have another layout. */
DataEntry data_entry(const DataSpec *data, json_t *source, size_t index)
{
    json_t *written = json_is_object(source) ? source : json_array_get(source, index);
    DataEntry entry = {written, .weight = UNSET, .data = *data};
    DataSpec *own = &entry.data;

    if (!json_is_object(written))
        return entry;
    fields_decode(entry_fields, written, &entry);
    if (!data_stated_column(own)) {
        own->text = data->text;
        own->target = data->target;
        own->text_pair = data->text_pair;
        own->label = data->label;
        own->messages = data->messages;
        own->prompt = data->prompt;
        own->completion = data->completion;
        own->chosen = data->chosen;
        own->rejected = data->rejected;
        own->tools = own->tools ?: data->tools;
    }
    own->field = own->field ?: data->field;
    if (!table_spec_stated_field(&own->table))
        own->table = data->table;
    return entry;
}

static bool source_has_pairs(const DataSpec *data, json_t *source)
{
    for (size_t i = 0; i < data_entry_count(source); i++)
        if (data_entry(data, source, i).data.text_pair)
            return true;
    return false;
}

bool data_has_pairs(const DataSpec *data)
{
    bool has_pairs = source_has_pairs(data, data->train) || source_has_pairs(data, data->validation);
    const char *name;
    json_t *source;

    json_object_foreach (data->validation_sets, name, source)
        has_pairs |= source_has_pairs(data, source);
    return has_pairs;
}
