/* Writes one part of a checkpoint on a thread of its own, and reports it as `saved`. */
#pragma once

#include "syncset/base/files.h"
#include "trainer/loop/state.h"
#include "trainer/loop/train.h"
#include "trainer/parallel/parameters.h"

/* A file that goes into every checkpoint. It stays open, since the user may delete the folder that it is in. */
typedef struct {
    char *name;
    Fd fd;
} Asset;

typedef enum {
    SAVE_AND_GO_ON, /* This rank's share, from a copy, so that training may go on at once. */
    SAVE_IN_PLACE,  /* This rank's share. The parameters must not change until it is finished. */
    SAVE_RESCUE,    /* The whole state, which must not be split among the ranks. */
} SaveKind;

/* What a checkpoint holds beside its tensors. */
typedef struct {
    const TrainState *state;
    const GPtrArray *assets; /* These must outlast the save. */
    json_t *evaluations;     /* This and the next are as in SavedReport. */
    bool is_best;
} SaveContents;

typedef struct Save Save;

Save *save_begin(const RankSetup *setup, Parameters *parameters, SaveContents contents, SaveKind kind, GError **error);
/* Writing starts once save_is_finished() finds the copy off the device done, or save_hurry() has waited for it. */
bool save_is_finished(Save *save);
/* The disk is too full, and earlier saves are on their way out of it. */
bool save_waits_for_disk(Save *save);
void save_hurry(Save *save);
/* Waits for it and frees it. */
bool save_end(Save *save, GError **error);
