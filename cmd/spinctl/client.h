/* spinctl's connection to the controller, which it starts if none runs, and again if one dies. */
#pragma once

#include "cmd/cli/cli.h"

const char *client_home(void);
/* Starts the controller without waiting for it, so that it comes up while the caller does other work. */
void client_warm_up(void);
bool client_connect_if_running(void);
/* Waits until the controller has closed the connection. */
void client_await_close(void);

/* These take the request, and end the program on an error. */
json_t *ask(const char *type, json_t *request);
json_t *ask_about(const char *type, const char *name);
/* The job's status, or NULL if there is no such job. */
json_t *ask_if_there(const char *name);
/* For a list that comes in pages; its items have an "id". */
json_t *ask_for_all(const char *type, json_t *request);
/* The nodes, once each has had a moment for its first connection. */
json_t *ask_for_nodes(int64_t patience_ms);

/* Makes next_status watch the job that it is given, anew. */
void client_forget_watch(void);
/*
 * After a "watch" or "goal" request about the job `name`: its next status, or JSON null once it is deleted. NULL if
 * the monotonic time `until_us` comes first.
 */
json_t *next_status(const char *name, int64_t until_us);
/* Puts that in the place of `*status`, which stays if the time comes first. */
void update_status(json_t **status, const char *name, int64_t until_us);
