/*
 * How the ranks of a launch find each other. No launcher offers a free port, and srun no address, so rank 0 listens
 * on any port and leaves a notice in output_dir, named by the launch, with its addresses and a new token. A stale
 * notice leads to nobody who knows its token, and is read again until rank 0 has replaced it. Both calls block.
 */
#pragma once

#include <gio/gio.h>

#include "cmd/spin-train/launcher.h"

typedef struct {
    int *links;    /* a connected socket for each rank but 0, for the caller to take */
    int cores;     /* the least of any rank */
    char *address; /* rank 0's, as the others reach it */
    int port;      /* free there, for the engine */
    GSocket *reservation;
} Meeting;

bool meeting_host(Meeting *meeting, const Launcher *launcher, const char *output_dir, int64_t timeout_ms,
                  GError **error);
/* A socket connected to rank 0, or -1. */
int meeting_join(const Launcher *launcher, const char *output_dir, int64_t timeout_ms, GError **error);
