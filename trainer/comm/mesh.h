/* Gloo's connections between every two ranks, for C. Calls block, and cannot be interrupted. */
#pragma once

#include <glib.h>

G_BEGIN_DECLS

#include "trainer/comm/rendezvous.h"

typedef struct Mesh Mesh;

typedef struct {
    void *data;
    size_t bytes;
} Parcel;

Mesh *mesh_connect(Rendezvous *rendezvous, int rank, int world_size, GError **error);
void mesh_free(Mesh *mesh);

/* Sends a parcel to each rank and receives one from each. This rank's own, and empty ones, are passed over. */
bool mesh_exchange(Mesh *mesh, const Parcel *outgoing, const Parcel *incoming, GError **error);

G_END_DECLS
