/* What a model's tokens and logits come to for a reader. The objects are those of docs/generate.md. */
#pragma once

#include "trainer/generate/responder.h"

/* The text of a completion, as far as it has been written. It has the responder's decoder until it is finished. */
typedef struct {
    const Responder *responder;
    const Completion *row;
    GString *text;
    guint decoded_ids;
    long prompt_characters; /* that the decoder has yet to give */
} AnswerText;

/* A text that `continues` its prompt keeps the space between them, which it might lose if it were decoded alone. */
AnswerText answer_text_begin(const Responder *responder, const Completion *row, bool continues);
/* Both return what they have added to the text. */
Text answer_text_catch_up(AnswerText *answer);
Text answer_text_finish(AnswerText *answer);
void answer_text_clear(AnswerText *answer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AnswerText, answer_text_clear)

/* Is told of each piece of the text, and of each pass that adds none. Returning false stops the answer. */
typedef bool (*TextTaker)(Text piece, void *context);

/* Answers one prompt, which is within the limit. */
json_t *answer_with_text(Responder *responder, GArray *prompt, bool continues, TextTaker take, void *context,
                         GError **error);
json_t *answer_with_label(Responder *responder, Prompt prompt, GError **error);

/* The name of each of a classifier's labels. */
GStrv label_names_of(const json_t *config);
/* These give each label a null if there are no numbers. The first is NULL in regression, and else an object. */
json_t *label_probabilities(ProblemType problem, char *const *names, const float *logits);
/* Returns one score as a number, and several as an object. */
json_t *label_scores(char *const *names, const float *values);
/* Lists the labels whose values are above the threshold. */
json_t *label_set(char *const *names, const float *values, float threshold);
/* Returns a label, a list of labels, or scores. */
json_t *label_prediction(ProblemType problem, char *const *names, const float *logits);
