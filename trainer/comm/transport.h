/* How the ranks of a CPU gang move bytes. Calls block, and cannot be interrupted. */
#pragma once

#include "trainer/comm/rendezvous.h"

typedef struct {
    void *data;
    size_t bytes;
} Buffer;

typedef struct Transport Transport;
struct Transport {
    /* Returns room for what goes to `rank` in the next all_to_all. Data that is packed there is not copied again. */
    void *(*send_buffer)(Transport *, int rank);
    /*
     * Sends a buffer to each rank and receives one from each, passing over this rank's own. Instead of filling a
     * buffer, it may point `received[rank].data` at the bytes, which can then be read until the next call.
     */
    bool (*all_to_all)(Transport *, const Buffer *sent, Buffer *received, GError **error);
    void (*close)(Transport *);

    int rank, world_size;
    size_t buffer_bytes; /* All ranks have the same, and no buffer is larger. */
};

/* All ranks must call this. It connects every two of them, and borrows the rendezvous. */
Transport *transport_tcp(Rendezvous *rendezvous, const ProcessGroup *group, size_t buffer_bytes, GError **error);
/*
 * All ranks must call this. If some peers are on this machine and at `own_address`, it puts a transport that reaches
 * them through shared memory in the place of `*transport`, which then serves the others.
 */
bool transport_add_shared_memory(Transport **transport, const char *own_address, GError **error);
