/* Reads the rows of data files as prompts, each with the answer that the file expects, if it has one. */
#pragma once

#include "trainer/data/formats/sources.h"
#include "trainer/generate/prompt.h"
#include "trainer/generate/responder.h"

typedef struct {
    const GPtrArray *sources; /* of DataSource */
    const DataSpec *stated;   /* The columns, `field` and `max_rows` that the user gives now. */
    const DataSpec *trained;  /* What the model was trained with, which fills in the rest; or NULL. */
    bool texts_are_messages;  /* A plain text is asked as a user's turn. */
    const char *system;       /* For conversations without a system turn; or NULL. */
} QuestionFiles;

/* What keeps a row from being answered as it stands. */
typedef enum {
    ROW_IS_WHOLE,
    ROW_IS_CUT,      /* as training would cut it; it is answered */
    ROW_IS_TOO_LONG, /* and has no answer, which counts as a wrong one */
    ROW_IS_BLANK,    /* and has no answer, nor a score */
    N_ROW_STATES,
} RowState;

typedef struct {
    char *place; /* such as "test.csv:12" */
    RowState state;
    GString *text, *text_pair; /* Of a conversation, the first is the turn that is answered. Either may be NULL. */
    EncodedPrompt prompt;
    Completion plan; /* For a model that writes text, it is as responder_plan() leaves it. */
    bool continues;  /* The answer goes on from the text. */

    GString *reference; /* or NULL */
    int32_t label;      /* of a classifier's reference */
    float *values;      /* In its place, the reference's value for each label, if the problem has such; or NULL. */
} Question;

static inline bool question_is_asked(const Question *question)
{
    return question->state <= ROW_IS_CUT;
}

void question_free(Question *question);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Question, question_free)

/* It owns the question, whatever it returns. */
typedef bool (*QuestionTaker)(Question *question, void *context, GError **error);

/* A fault in a row is an error that begins with its place. */
bool questions_read(const Responder *responder, const QuestionFiles *files, QuestionTaker take, void *context,
                    GError **error);
