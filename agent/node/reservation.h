/*
 * What a gang holds on its node, from its placement until its ranks are gone: the locks on its GPUs, a port for the
 * rendezvous, and a share of the files that the agent may have open.
 */
#pragma once

#include <sched.h>

#include "agent/host/gpu_watch.h"

/* What the gangs of one node compete for. */
typedef struct {
    Gpus *gpus; /* Both are NULL without GPUs. */
    GpuWatch *gpu_watch;
    GArray *topology;  /* These are the CPUs that the agent may use. */
    cpu_set_t pinned;  /* These are the CPUs that running ranks have to themselves. */
    GHashTable *ports; /* Gangs have offered these for their rendezvous. */
    int64_t most_files, reserved_files;
    GQueue waiting; /* These Reservations lack files. */
} NodeResourcePool;

typedef struct {
    NodeResourcePool *pool;
    const Launch *launch;
    void (*granted)(void *data);
    void *data;

    GpuClaim gpus;
    int port; /* It is 0 unless rank 0 is here. */
    int64_t files;
} Reservation;

typedef enum {
    RESERVATION_HELD,
    RESERVATION_WAITS, /* `granted` is called once it is held. */
    RESERVATION_REFUSED,
    RESERVATION_FAILED,
} ReservationOutcome;

/* Returns one that holds nothing. */
Reservation reservation_of(NodeResourcePool *pool, const Launch *launch, void (*granted)(void *data), void *data);
/* Unless it is held, the error says why. Whatever the outcome, the caller must release it. */
ReservationOutcome reservation_take(Reservation *reservation, GError **error);
/* A rank needs fewer files once its supervisor has been started. */
void reservation_note_rank_started(Reservation *reservation);
/* It may be called again. */
void reservation_release(Reservation *reservation);
