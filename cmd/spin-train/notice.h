/*
 * How the ranks of a launch learn where their rendezvous is. No launcher offers a free port, and srun no address, so
 * rank 0 listens on any port and leaves a notice in output_dir, named by the launch, with its addresses and a random
 * key. A stale notice leads to nobody who knows its key, and is read again until rank 0 has replaced it.
 */
#pragma once

#include "cmd/spin-train/run.h"
#include "trainer/comm/rendezvous.h"

/* Rank 0 waits for the others. It sets `rendezvous` even if it fails, since those that came can be told so. */
bool notice_host(const Run *run, Rendezvous **rendezvous, GError **error);

/* What the ranks that have met know of their launchers. */
typedef struct {
    int fewest_cores;
    GPtrArray *supervisors; /* Each is there once. */
} Launchers;

Launchers notice_launchers(const Run *run, const Rendezvous *rendezvous);

/* Returns a wire to rank 0, or NULL. */
Wire *notice_follow(const Run *run, const WireHandlers *handlers, void *data, GError **error);
