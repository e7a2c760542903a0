/* A TCP connection from each rank to rank 0. It introduces the ranks, shows when one is gone, and lets them part. */
#pragma once

#include "trainer/comm/collectives.h"

typedef struct Rendezvous Rendezvous;

/* Blocks until all ranks have come, however long that takes. */
Rendezvous *rendezvous_join(const ProcessGroup *gang, GError **error);
void rendezvous_free(Rendezvous *rendezvous);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rendezvous, rendezvous_free)

/* Where the peers can reach this rank: its end of the route to rank 0. */
const char *rendezvous_own_address(const Rendezvous *rendezvous);
/* Every rank gives one short message and gets all of them, as GBytes in rank order. Blocks. */
GPtrArray *rendezvous_gather(Rendezvous *rendezvous, const void *message, size_t bytes, GError **error);

/* These two may be called from another thread. A rank that hangs up on rank 0 is passed on when rank 0 hangs up too. */
bool rendezvous_is_whole(const Rendezvous *rendezvous, GError **error);
void rendezvous_hang_up(Rendezvous *rendezvous);
