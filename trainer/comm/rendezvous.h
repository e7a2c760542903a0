/*
 * How the ranks of a gang find each other: each makes a TLS connection to rank 0, in which both ends prove the gang's
 * key, and any other caller is turned away. The connections then carry short messages, and show when a rank is gone.
 * Calls block.
 */
#pragma once

#include "trainer/comm/collectives.h"
#include "trainer/comm/tls.h"

#define LOOPBACK "127.0.0.1"

typedef struct Rendezvous Rendezvous;

/* Meets the others at the group's master address, however long they take to come. */
Rendezvous *rendezvous_join(const ProcessGroup *group, GError **error);
void rendezvous_free(Rendezvous *rendezvous);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rendezvous, rendezvous_free)

/* These are the steps of joining, for ranks that do not know beforehand where rank 0 is. */

Rendezvous *rendezvous_new(int rank, int world_size, const char *key);
/* Rank 0 may listen on several addresses. If `*port` is 0, it is set to one that the system chose. */
bool rendezvous_listen(Rendezvous *rendezvous, const char *address, int *port, GError **error);
/* Rank 0 waits for all others; without end if the timeout is UNSET. A timeout is a SPIN_ERROR_UNREACHABLE. */
bool rendezvous_accept(Rendezvous *rendezvous, int64_t timeout_ms, GError **error);
/*
 * Any other rank calls once, with a note of a few words for rank 0, and waits so long for the answer; without end if
 * it is 0. No answer is a SPIN_ERROR_UNREACHABLE, after which it may call again.
 */
bool rendezvous_call(Rendezvous *rendezvous, const char *address, int port, const char *note, int patience_s,
                     GError **error);
/* Returns the note that came from `rank`. */
const char *rendezvous_note(const Rendezvous *rendezvous, int rank);
/* Hands the connection to `rank` over to the main loop. Returns NULL if there is none. */
Wire *rendezvous_take_wire(Rendezvous *rendezvous, int rank, const WireHandlers *handlers, void *data);
/* Sets `port` to one that rank 0 can listen on later. The system gives it to nobody else until this one is freed. */
bool rendezvous_reserve_port(Rendezvous *rendezvous, int *port, GError **error);

/* These are for a gang that has met. */

/* Returns where the peers can reach this rank: its end of a connection, and on rank 0 of one from another node. */
const char *rendezvous_own_address(const Rendezvous *rendezvous);
/* Every rank gives one short message and gets all of them, as GBytes in rank order. */
GPtrArray *rendezvous_gather(Rendezvous *rendezvous, const void *message, size_t bytes, GError **error);
bool rendezvous_barrier(Rendezvous *rendezvous, GError **error);
/* All ranks must call this. It connects the others to each other, as they are connected to rank 0. */
bool rendezvous_connect_all(Rendezvous *rendezvous, GError **error);
/* Lends the connection to `rank`. */
Tls *rendezvous_link(const Rendezvous *rendezvous, int rank);
/* Sets the error that says that this connection has ended, and returns false. */
bool rendezvous_fail_for_loss(int rank, GError **error);

/* These two may be called from another thread. The others learn that a rank has hung up when rank 0 hangs up too. */
bool rendezvous_is_whole(const Rendezvous *rendezvous, GError **error);
void rendezvous_hang_up(Rendezvous *rendezvous);
