/* What srun or torchrun has told this process. */
#pragma once

#include <stdint.h>

#include "syncset/spec/spec.h"

typedef struct {
    int rank, world_size;
    bool on_one_node; /* known to be */
    bool restarted;   /* by the launcher, with the same command line */
    int cores;        /* this rank's share of its node */
    int local_rank;
    char id[17]; /* the same on all ranks of a launch; unlike that of any other that runs meanwhile */
} Launcher;

/* torchrun's variables come first, since srun may have started torchrun. With neither's, the rank is alone. */
bool launcher_read(Launcher *launcher, GError **error);
/* Whether it has left this process a GPU, for a spec that does not say. */
bool launcher_offers_gpus(const SyncSet *spec, GPtrArray *notes);
