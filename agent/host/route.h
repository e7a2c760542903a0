#pragma once

/* The name of the interface by which this node reaches a numeric address, or NULL; for g_free. */
char *interface_towards(const char *address);
/* Likewise, as NCCL_SOCKET_IFNAME takes it. */
char *nccl_interface_towards(const char *address);
