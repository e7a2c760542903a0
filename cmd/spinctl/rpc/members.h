/* A sweep's name stands for all its members. */
#pragma once

#include "cmd/spinctl/rpc/ask.h"

/* Returns the jobs that these names stand for, each once. An unknown name ends the program. */
GStrv ask_for_jobs_named(char *const *names);

/* Something that each job has a list of, such as its events. */
typedef struct {
    GPtrArray *(*query)(const char *job); /* The array frees its items. */
    json_t *(*to_json)(const void *item);
    void (*print)(const GPtrArray *items);
} Listing;

/* Returns all the items in one array. Unless `names` is a single job, each has its "job". */
json_t *listing_to_json(const Listing *listing, char *const *names);
/* Unless `names` is a single job, the items come under the name of each job that has any. */
void listing_print(const Listing *listing, char *const *names);
/* Runs a verb that takes NAME and `-o json`, and only prints a listing. */
int run_listing(const Verb *verb, char **argv, const Listing *listing);
