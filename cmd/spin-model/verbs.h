/*
 * The verbs that run a model. spinctl starts quickly because it loads none of the engine's libraries, so it only lists
 * these verbs, and turns into spin-model for them.
 */
#pragma once

#include "cmd/cli/cli.h"

#define EXPORT_VERB "export", "CHECKPOINT FOLDER", "Turn a checkpoint into a folder that Transformers loads"
#define GENERATE_VERB "generate", "MODEL --prompt TEXT", "Try a model, an adapter or a checkpoint on a prompt"

extern const Verb model_verb_export, model_verb_generate;
