#include "cmd/spinctl/engine_verbs.h"

int run_engine_verb(char **argv)
{
    static const Verb *const verbs[] = {&engine_verb_export, &engine_verb_generate, NULL};

    return run_program("", verbs, argv);
}
