/* What a family's `declare` builds its weights from. A layer's weight is named SCOPE.NAME.weight. */
#pragma once

#include "trainer/model/families/family.h"

#define LANGUAGE_HEAD "lm_head.weight"

Weight *declare_weight(Model *model, char *name, Weight weight); /* Takes the name. */
Weight *declare_table(Model *model, const char *name, int64_t rows, int64_t columns, RowMeaning meaning,
                      float deviation);
/* Makes the row of `pad_token_id` the table's padding row, if there is such an id. */
void declare_padding_row(Weight *table, const json_t *config);
/* PyTorch's Linear, stored [out, in]. */
Linear declare_linear(Model *model, const char *scope, const char *name, int64_t in, int64_t out, float deviation,
                      bool has_bias);
/* GPT-2's linear layer, stored [in, out] and with a bias. */
Linear declare_conv1d(Model *model, const char *scope, const char *name, int64_t in, int64_t out, float deviation);
/* The head is the tokens' own table or another like it, as `tie_word_embeddings` says. A classifier gets `score`
 * instead. */
Linear declare_language_head(Model *model, const json_t *config, Weight *tokens);
Linear declare_task_head(Model *model, const char *name, int64_t in, int64_t out, float deviation);
Norm declare_rms_norm(Model *model, const char *scope, const char *name, int64_t width, float epsilon);
Norm declare_norm(Model *model, const char *scope, const char *name, int64_t width, float epsilon);
