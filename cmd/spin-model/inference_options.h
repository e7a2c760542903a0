/* The options that generate, chat and predict share, and the model that they open with them. */
#pragma once

#include "cmd/cli/cli.h"
#include "cmd/spin-model/device_choice.h"
#include "cmd/spin-model/open_model.h"
#include "trainer/generate/responder.h"

typedef struct {
    /* The verb sets these. */
    int default_new_tokens;
    bool takes_chat_template;

    GStrv words; /* The first is the model. */
    Format format;
    char *base, *chat_template;
    json_t *settings; /* overrides of generation_config.json */
    WeightsChoice weights;
    DeviceChoice device;
    NumberType compute_type;
    int threads;
} InferenceOptions;

/* `own` are the verb's other options, and it takes so many `words`. */
void parse_inference_options(InferenceOptions *options, const Verb *verb, char **argv, const GOptionEntry *own,
                             int words);
void inference_options_clear(InferenceOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InferenceOptions, inference_options_clear)

/* Ends the program unless `typed` is a whole number from 1 to `most`. NULL gives 0. */
int read_count_option(const char *name, const char *typed, int most);

typedef struct {
    OpenModel model;
    Device *device;
    Responder *responder;
} RunningModel;

/* It ends the program if it fails. */
RunningModel start_model(const InferenceOptions *options, int batch_size);
void running_model_clear(RunningModel *running);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RunningModel, running_model_clear)

/* A model may write anything, and a pipe gets just that. */
void print_model_text(Text text);
