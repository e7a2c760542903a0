/*
 * The files of an adapter as PEFT saves it, here or on the Hub, and the way from them to its base. Spin adds a record
 * of the base, ADAPTER_BASE, with "format", "config" (resolved), and either "from", a Hub's "revision" and the
 * "weights" (a file set), or the "seed" of a base that started at random.
 */
#pragma once

#include "syncset/checkpoint/checkpoint.h"
#include "trainer/hub/model_folder.h"

#define ADAPTER_BASE_FORMAT 1

typedef struct {
    ModelFolder files; /* without a path if there is no adapter */
    json_t *lora;      /* canonical */
    json_t *base;      /* the record; of another program's adapter, at most "from" and "revision" */
} AdapterFolder;

/* Takes a folder that has an ADAPTER_CONFIG; a checkpoint's too. */
bool adapter_folder_open(AdapterFolder *adapter, const ModelFolder *files, GError **error);
void adapter_folder_clear(AdapterFolder *adapter);
/* The path of its weights, for g_free. */
char *adapter_folder_weights(const AdapterFolder *adapter, GError **error);

static inline bool adapter_base_is_random(const AdapterFolder *adapter)
{
    return json_object_get(adapter->base, "seed") != NULL;
}

/* Takes a relative name of the base from the working folder, if it is there, as PEFT does. */
void adapter_folder_look_here(AdapterFolder *adapter);
/* Opens the base that the adapter names. `way_out` ends the message if it is not there. */
bool adapter_folder_find_base(const AdapterFolder *adapter, Hub *hub, ModelFolder *base, const char *way_out,
                              GError **error);
/* False if the record says that the adapter was trained on other weights than those of this file set. */
bool adapter_fits_weights(const AdapterFolder *adapter, const json_t *weights);
/* For when they are used all the same; for g_free. */
char *adapter_note_other_weights(const AdapterFolder *adapter);

/* `from` is an absolute path, or an id on the Hub. */
bool folder_or_repo_open(ModelFolder *folder, Hub *hub, const char *from, const char *revision, GError **error);
