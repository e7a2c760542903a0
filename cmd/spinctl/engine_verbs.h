/*
 * Verbs that run a model. spinctl starts quickly because it loads none of the engine's libraries, so their code is in
 * engine/, which is linked into spin-train, and spinctl turns into that program for them.
 */
#pragma once

#include "cmd/cli/cli.h"

/* The argv[0] by which spin-train knows that it stands in for spinctl. */
#define STANDING_IN "spinctl"

#define EXPORT_VERB "export", "CHECKPOINT FOLDER", "Turn a checkpoint into a folder that Transformers loads"
#define GENERATE_VERB "generate", "MODEL --prompt TEXT", "Try a model, an adapter or a checkpoint on a prompt"

/* In spinctl: goes on in the verb of the same name in engine/. */
int hand_over(const Verb *verb, char **argv);
/* In spin-train. */
int run_engine_verb(char **argv);

extern const Verb engine_verb_export, engine_verb_generate;
