/* What the page can ask. Nothing here changes anything, and only a whole log's size depends on how much there is. */
#pragma once

#include "syncset/base/json.h"

typedef struct Api Api;

Api *api_new(const char *home);
void api_free(Api *api);

/* The caller owns either the text or, if that is NULL, the open file. */
typedef struct {
    char *json;
    int file;
    int64_t bytes;
} Answer;

/* `query` has the address's parameters, as strings. */
bool api_answer(Api *api, const char *name, const json_t *query, Answer *answer, GError **error);
