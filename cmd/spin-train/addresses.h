/* The addresses on which rank 0 listens. */
#pragma once

#include "syncset/base/error.h"

/*
 * Returns where other ranks might reach this node, likeliest first: what MASTER_ADDR or the host's name resolves to,
 * the other addresses, and loopback. GLOO_SOCKET_IFNAME, if it is set, names the only interfaces to use.
 */
GStrv own_addresses(bool loopback_only, GError **error);
