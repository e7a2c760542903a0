/*
 * The dashboard's one connection to the controller. However many pages are open, the controller has at most one request
 * of ours to answer. Unlike spinctl, this never starts a controller: an open page must not undo `spinctl shutdown`.
 */
#pragma once

#include "syncset/base/json.h"

typedef struct Line Line;

Line *line_new(const char *home);
void line_free(Line *line);

/* Fails with SPIN_ERROR_UNREACHABLE if the controller is gone or late, and at once for as long as it stays late. */
json_t *line_ask(Line *line, const char *type, json_t *parameters, GError **error);
