/* Writes one part of a checkpoint on a thread of its own, and reports it as `saved`. */
#pragma once

#include "trainer/loop/state.h"
#include "trainer/loop/train.h"
#include "trainer/parallel/parameters.h"

typedef enum {
    SAVE_AND_GO_ON, /* this rank's share, from a copy: training may go on at once */
    SAVE_AND_END,   /* this rank's share; the parameters must not change until it is finished */
    SAVE_BEST,      /* likewise, and reported as the best of this attempt so far */
    SAVE_RESCUE,    /* likewise, but everything: only if the state is not split among the ranks */
} SaveKind;

typedef struct Save Save;

Save *save_begin(const RankSetup *setup, Parameters *parameters, const TrainState *state, SaveKind kind,
                 GError **error);
/* Writing starts only once this finds that the numbers have left the device, or `save_hurry` has waited for that. */
bool save_is_finished(Save *save);
void save_hurry(Save *save);
/* Waits for it and frees it. */
bool save_end(Save *save, GError **error);
