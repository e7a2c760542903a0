/* Writes one part of a checkpoint on a thread of its own, and reports it as `saved`. */
#pragma once

#include "trainer/loop/state.h"
#include "trainer/loop/train.h"
#include "trainer/parallel/parameters.h"

typedef enum {
    SAVE_AND_GO_ON, /* This rank's share, from a copy, so that training may go on at once. */
    SAVE_AND_END,   /* This rank's share. The parameters must not change until it is finished. */
    SAVE_BEST,      /* The same, and reported as the best of this attempt so far. */
    SAVE_RESCUE,    /* The whole state, which must not be split among the ranks. */
} SaveKind;

typedef struct Save Save;

Save *save_begin(const RankSetup *setup, Parameters *parameters, const TrainState *state, SaveKind kind,
                 GError **error);
/* Writing starts once save_is_finished() finds the copy off the device done, or save_hurry() has waited for it. */
bool save_is_finished(Save *save);
void save_hurry(Save *save);
/* Waits for it and frees it. */
bool save_end(Save *save, GError **error);
