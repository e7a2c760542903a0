/* What the verbs that take a model have in common. */
#pragma once

#include "trainer/export/loaded_model.h"

typedef struct {
    char *from, *base;
    GPtrArray *notes;
    Hub *hub;
    LoadedModel *loaded;
} OpenModel;

/*
 * Takes a model as it was typed. Returns, for g_free, the absolute path of the folder with its newest weights, or else
 * what may be an id on the Hub. It ends the program if that can be neither.
 */
char *locate_model(const char *typed);
/* Takes a model and a base (or NULL) as they were typed. It prints their notes, and ends the program if it fails. */
OpenModel open_model(const char *typed, const char *typed_base, WeightsChoice weights);
void open_model_clear(OpenModel *model);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OpenModel, open_model_clear)

/* A damaged model is bad input here. */
G_GNUC_NORETURN void die_of_model(const GError *error);
