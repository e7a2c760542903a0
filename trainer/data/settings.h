/* All that decides what becomes of a data file. */
#pragma once

#include "syncset/spec/data_spec.h"
#include "trainer/data/chat_format.h"
#include "trainer/data/split.h"

typedef struct {
    /* These may differ between the entries of a set. */
    RowKind kind; /* The task's. The row file gets ROWS_MASKED instead where causal_lm's rows need that. */
    const char *text, *target, *text_pair, *label; /* Columns or templates, or NULL. Rows with a class have `label`. */
    const char *messages, *prompt, *completion, *tools;
    const char *chosen, *rejected;
    const char *field;          /* The key that JSON files have their records under, or NULL. */
    const TableSpec *table;     /* NULL if the spec states nothing about CSV and TSV files. */
    bool may_lack_answers;      /* Rows that are only to be answered need no completion. */
    bool prefers_conversations; /* to a column `text` beside them */

    const Tokenizer *tokenizer;
    int32_t end_of_text; /* It may be NO_TOKEN. */
    const ChatFormat *chat;
    ScoreChoice score;
    AddEos add_eos;
    /* Each is more than the tokenizer's frame, and the first two are at least 2. */
    int max_length;         /* of plain text, of a row with a class, and of a block */
    int max_example_length; /* of a conversation or a row with a target; at least `max_length` */
    int max_target_length;
    bool packing; /* only in causal_lm */
    bool legacy_rows;
    int threads;
    SplitRules split;
    KnownLabels labels;
} CorpusSettings;

/* Replaces the settings that may differ between entries. They borrow from `data`. */
void corpus_settings_adopt(CorpusSettings *settings, const DataSpec *data, RowKind kind);
