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

typedef enum {
    FILLED_TEXT,
    FILLED_BLANK, /* every column that it uses is blank */
    FILLED_NULL,  /* one of them is null */
} Filled;

/* Replaces the content of `text`. A column that is missing, ambiguous or not text is an error. */
bool row_template_fill(const RowTemplate *template, const json_t *record, GString *text, Filled *filled,
                       GError **error);
