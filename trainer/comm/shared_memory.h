/*
 * Exchanges parcels between ranks. Neighbours, which are ranks at one address of one machine, read them in each other's
 * memory, and the mesh carries only word of where they lie. So a rank waits for a peer, and loses it, in one way.
 */
#pragma once

#include "trainer/comm/mesh.h"

typedef struct Post Post;

/* All ranks give one `parcel_bytes`, which no parcel exceeds. */
Post *post_new(const ProcessGroup *gang, size_t parcel_bytes);
/* Finds the neighbours. Blocks. */
bool post_connect(Post *post, Mesh *mesh, const char *own_address, GError **error);
void post_free(Post *post);

/* Room for a parcel of the next exchange, one for each rank. What is packed there is not copied again. */
void *post_outbox(const Post *post, int rank);
/*
 * As mesh_exchange, except that a neighbour's parcel is not delivered: `incoming` is pointed at it instead. It may be
 * read until the next exchange.
 */
bool post_exchange(Post *post, const Parcel *outgoing, Parcel *incoming, GError **error);
