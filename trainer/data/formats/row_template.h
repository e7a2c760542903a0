/* Makes a text from a record's columns, as a key of the spec such as `data.text` says. */
#pragma once

#include "syncset/base/json.h"
#include "trainer/tokenizer/common/text.h"

#define DEFAULT_COLUMN "text"

typedef struct RowTemplate RowTemplate;

/*
 * `written` is a column, such as "title" or "translation.en", or has braces: "Q: {question}", with "{{" for "{".
 * `key` is where the spec has it, for messages, and must outlast the template.
 */
RowTemplate *row_template_parse(const char *key, const char *written, GError **error);
/* The default for a file whose first record this is: its only column, else "text". */
RowTemplate *row_template_default(const char *key, const json_t *record);
void row_template_free(RowTemplate *template);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RowTemplate, row_template_free)

/* Appends the columns that it uses, which stay its own. */
void row_template_list_columns(const RowTemplate *template, GPtrArray *names);
/* Returns true if the text is just the column of this name. */
bool row_template_is_column(const RowTemplate *template, const char *name);
/* Returns true if the text is more than one column's content. */
bool row_template_has_braces(const RowTemplate *template);
const char *row_template_first_column(const RowTemplate *template);

typedef enum {
    FILLED_TEXT,
    FILLED_PARTLY, /* it has text, but a column was null or absent, and counts as empty */
    FILLED_BLANK,  /* every column that it uses is blank */
    FILLED_NULL,   /* none has text, and one is null or absent */
} Filled;

/*
 * Replaces the content of `text`. A column that is ambiguous or not text is an error, and so is a record with none of
 * the columns. Any thread may call this and the next.
 */
bool row_template_fill(const RowTemplate *template, const json_t *record, GString *text, Filled *filled,
                       GError **error);
/* Finds the cell of a template that is just a column. It is NULL if that is absent, and for other templates. */
bool row_template_cell(const RowTemplate *template, const json_t *record, const json_t **cell, GError **error);
/* Refuses a column that no record so far has had. `record` is one of them. */
bool row_template_check_seen(const RowTemplate *template, const json_t *record, GError **error);

/* Finds a column in any letter case, or a value in one, such as "translation.en". `found` is NULL if there is none. */
bool record_find_column(const json_t *record, const char *path, const json_t **found, GError **error);
/* Returns what that finds. A name that two columns could mean is taken for neither. */
const json_t *record_cell(const json_t *record, const char *path);
/* Appends a string, a number or a boolean as text. */
void append_cell(GString *text, const json_t *value);
