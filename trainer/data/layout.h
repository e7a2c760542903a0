/* Which columns of a file hold what: as the spec says, or else as the file's first row suggests. */
#pragma once

#include "trainer/data/formats/row_template.h"
#include "trainer/data/formats/sources.h"
#include "trainer/data/settings.h"

/* What the texts of a row are for. */
typedef enum {
    USE_TEXT,   /* or the prompt, or the conversation */
    USE_SECOND, /* the target, the completion, the chosen answer, or the second of a pair */
    USE_LABEL,
    USE_REJECTED,
    N_USES,
} TextUse;

typedef enum {
    LAYOUT_TEXTS,       /* `text`, and perhaps `target`, `text_pair` and `label` */
    LAYOUT_MESSAGES,    /* a conversation */
    LAYOUT_COMPLETION,  /* a prompt and its completion; each row says whether they are text or turns */
    LAYOUT_INSTRUCTION, /* Alpaca's columns, which make a conversation */
    LAYOUT_PREFERENCE,  /* a chosen and a rejected answer, and perhaps their prompt; text or turns, likewise */
} LayoutKind;

typedef struct {
    LayoutKind kind;
    RowTemplate *templates[N_USES]; /* NULL where it has none */
    RowTemplate *tools;             /* if the spec names them */
    GPtrArray *wanted;              /* for Reading.wanted */
    char *assumed_header;           /* The first row, if only its place made it the header; or NULL. */
    const char *column_beside_text; /* If the spec names neither `text` nor this other layout's column; or NULL. */
    bool takes_label_lists;
    bool has_only_turns; /* Even a pair of plain texts is a conversation. */
} Layout;

/* Uses the settings that corpus_settings_adopt() sets. It may read the first row, but leaves its faults alone. */
Layout *layout_new(const CorpusSettings *settings, const DataSource *source, GError **error);
/* Whether the first row has a chosen and a rejected answer, and no label. */
bool layout_finds_pairs(const CorpusSettings *settings, const DataSource *source);
bool layout_finds_column(const CorpusSettings *settings, const DataSource *source, const char *name);
void layout_free(Layout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layout, layout_free)

/* One row, read. It starts as {0}, and can be used for one row after another. */
typedef struct {
    GString *texts[N_USES];
    Filled filled[N_USES];
    Conversation conversation; /* If this has messages, the texts mean nothing. */
    Conversation rejected;     /* The same with the rejected answer. */
} RowContent;

void row_content_clear(RowContent *content);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RowContent, row_content_clear)

/* Any thread may call it. A row that has a null in place of its turns has a text that is FILLED_NULL. */
bool layout_read(const Layout *layout, const json_t *record, RowContent *content, GError **error);
/* Reads only the label. A list becomes its JSON. */
bool layout_read_label(const Layout *layout, const json_t *record, GString *text, Filled *filled, GError **error);
/* After a file's last row, refuses a column that was in none of them. `record` is one of those rows. */
bool layout_check_columns(const Layout *layout, const json_t *record, GError **error);
