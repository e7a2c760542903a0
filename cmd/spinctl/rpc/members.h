/* A sweep's name stands for all its members. */
#pragma once

#include "cmd/spinctl/rpc/ask.h"

/* Returns the jobs that these names stand for, each once. An unknown name ends the program. */
GStrv ask_for_jobs_named(char *const *names);
/* Whether the user named one job, and not several or a sweep. */
bool is_single_job(char *const *names, char *const *jobs);

/* Something that each job has a list of, such as its events. */
typedef struct {
    GPtrArray *(*query)(const char *job); /* The array frees its items. */
    json_t *(*to_json)(const void *item);
    void (*print)(const GPtrArray *items);
} JobItems;

/*
 * Runs a verb that takes NAME and `-o json`, and only prints such items. For a sweep they come under the name of each
 * job that has any, or in one array, each with its "job".
 */
int run_job_items(const Verb *verb, char **argv, const JobItems *kind);
