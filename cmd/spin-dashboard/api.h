/* What the page can ask. Nothing here changes anything, and only a whole log's size depends on how much there is. */
#pragma once

#include "syncset/base/json.h"

typedef struct Api Api;

Api *api_new(const char *home);
void api_free(Api *api);

/* A log that is being downloaded. It is fetched from the controller a piece at a time. */
typedef struct Download Download;

/* Returns how many bytes it has put in `buffer`: 0 at the end, or UNSET if the rest cannot be had. */
int64_t download_read(Download *download, char *buffer, size_t room);
void download_free(void *download);

/* It has either the text or a download, which the caller frees. */
typedef struct {
    char *json;
    Download *download;
} Answer;

/* `query` has the address's parameters, as strings. */
bool api_answer(Api *api, const char *name, GHashTable *query, Answer *answer, GError **error);
