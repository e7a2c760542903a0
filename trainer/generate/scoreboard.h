/* Holds a file's answers against its references, in memory that grows with the file only in regression. */
#pragma once

#include "syncset/base/json.h"
#include "syncset/spec/train_spec.h"
#include "trainer/tokenizer/common/text.h"

typedef struct Scoreboard Scoreboard;

/* `labels` are a classifier's, and are borrowed; NULL for a model that writes text. */
Scoreboard *scoreboard_new(char *const *labels, ProblemType problem);
void scoreboard_free(Scoreboard *board);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scoreboard, scoreboard_free)

void scoreboard_add_label(Scoreboard *board, int32_t predicted, int32_t reference);
/* For regression and sets of labels. Both arrays have a number for each label. */
void scoreboard_add_values(Scoreboard *board, const float *logits, const float *reference);
void scoreboard_add_text(Scoreboard *board, Text answer, Text reference);

/* Adds `scored_rows` to the report and, unless that is 0, the scores that docs/generate.md lists. */
void scoreboard_describe(const Scoreboard *board, json_t *report);
