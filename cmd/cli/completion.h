/*
 * `spinctl __complete WORD...`, for the shells' completion scripts. The last word is the one being typed. The answer is
 * a line for each candidate, WORD or WORD<TAB>DESCRIPTION, which the shell filters; or the one line ":files" or
 * ":command". It never starts a controller.
 */
#pragma once

#include "cmd/cli/cli.h"

static inline bool is_completing(char *const *argv)
{
    return g_strcmp0(argv[1], "__complete") == 0;
}

/* Prints the candidates for a NODE, or else for the NAME of a job or a sweep. */
typedef void (*NameOfferer)(bool of_nodes);
void complete_names_with(NameOfferer offerer);

int offer_verbs(const Verb *const *verbs);
/* `words` follow the verb. */
void offer_words(const Verb *verb, const Syntax *syntax, const GOptionEntry *options, char *const *words);
