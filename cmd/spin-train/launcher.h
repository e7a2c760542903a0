/* What srun or torchrun has told this process. */
#pragma once

#include <stdint.h>

#include "syncset/spec/spec.h"

typedef struct {
    int rank, world_size;
    bool on_one_node; /* It is false if that is not known. */
    bool restarted;   /* The launcher has started the same command line again. */
    int cores;        /* This is the rank's share of its node. */
    int local_rank;
    char id[17];         /* All ranks of a launch have the same, and no other launch that runs meanwhile does. */
    char supervisor[17]; /* It names the torchrun process, which outlasts a launch. It is empty without one. */
} Launcher;

/* torchrun's variables come first, since srun may have started torchrun. With neither's, the rank is alone. */
bool launcher_read(Launcher *launcher, GError **error);
/* Returns how many ranks it has started on this node. */
int launcher_ranks_here(void);
/* Whether it has left this process a GPU, for a spec that does not say. */
bool launcher_offers_gpus(const SyncSet *spec, GPtrArray *notes, void *unused);
