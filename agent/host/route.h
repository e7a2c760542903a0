/* What the ranks' rendezvous needs to know of this node's network. */
#pragma once

#include "syncset/base/error.h"

/* Returns the name of the interface by which this node reaches a numeric address, for g_free, or NULL. */
char *interface_towards(const char *address);
/* Returns the same in the form that NCCL_SOCKET_IFNAME takes. */
char *nccl_interface_towards(const char *address);
/* Returns a TCP port that nobody uses at the moment, or 0. */
int free_port(GError **error);
