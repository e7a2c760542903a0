/* `spec.train.data`. */
#pragma once

#include "syncset/spec/fields/fields.h"

/* A data set on the Hub. All of it is NULL in an entry that has a path. */
typedef struct {
    const char *dataset, *name, *data_dir, *split, *revision;
} HubDatasetSpec;

typedef enum {
    QUOTING_MINIMAL,
    QUOTING_NONE,
} TableQuoting;

/* How CSV and TSV files were saved. What is NULL or UNSET is detected in each file. */
typedef struct {
    const char *delimiter;
    int quoting; /* TableQuoting */
    int64_t skiprows;
    json_t *column_names; /* A list of strings. The files then have no header. */
} TableSpec;

typedef enum {
    SCORE_ASSISTANT,
    SCORE_LAST,
    SCORE_ALL,
    SCORE_UNPROMPTED,
} ScoreChoice;

typedef enum {
    ADD_EOS_AUTO,
    ADD_EOS_TRUE,
    ADD_EOS_FALSE,
} AddEos;

/* A *source* is a list of entries, or one entry that is an object. An *entry* is a path, a glob or such an object. */
typedef struct {
    json_t *train;              /* a source */
    json_t *validation;         /* a source, or NULL; this set is named "validation" */
    json_t *validation_sets;    /* an object of sources, or NULL */
    double validation_fraction; /* of `train`, held out as the set "validation"; 0 or UNSET for none */
    int64_t split_seed;
    int64_t max_rows;  /* of each set, or UNSET */
    const char *field; /* the key that a JSON file has its records under, or NULL */

    /* Each is a column, or NULL. Where it stands for text, it may be a template. Without any, a file's first row
     * decides. */
    const char *text, *target, *text_pair, *label;
    const char *messages, *prompt, *completion, *tools;
    const char *chosen, *rejected;

    const char *chat_template; /* a file, a folder or an id on the Hub; NULL for the tokenizer's */
    const char *template_date; /* as "2025-01-31"; NULL for the day of the first `apply` */
    int score;                 /* ScoreChoice */
    int add_eos;               /* AddEos */
    int64_t max_length;        /* UNSET: the model's limit; at most 1024 for plain text and classification */
    int64_t max_target_length; /* UNSET: max_length */
    double max_unknown;
    bool packing;
    bool shuffle;
    bool legacy_rows;
    TableSpec table;
} DataSpec;

/* It borrows from the spec. */
typedef struct {
    json_t *path; /* a path or a glob, or a list of them; NULL for a data set that is still on the Hub */
    HubDatasetSpec hub;
    double weight; /* or UNSET */
    DataSpec data; /* The section's settings, with the entry's own in their place. */
} DataEntry;

size_t data_entry_count(const json_t *source);
DataEntry data_entry(const DataSpec *data, json_t *source, size_t index);
/* Returns the name of the first field that names a column, or NULL. `tools` does not count. */
const char *data_stated_column(const DataSpec *data);
/* Whether any entry of any set has a `text_pair`. */
bool data_has_pairs(const DataSpec *data);

/* Returns the character that `delimiter` stands for, or 0 if it is not stated or cannot be one. */
char table_spec_delimiter(const TableSpec *table);
/* Returns the name of the first field that is stated, or NULL. */
const char *table_spec_stated_field(const TableSpec *table);

static inline bool data_names_rows(const json_t *source)
{
    return json_array_size(source) || json_is_object(source);
}

static inline bool data_has_validation(const DataSpec *data)
{
    return data_names_rows(data->validation) || json_object_size(data->validation_sets) ||
           data->validation_fraction > 0;
}
