/* TCP sockets at numeric addresses. Those that return a descriptor return -1 on failure. */
#pragma once

#include "syncset/base/error.h"

/* One end of a connection. It has a fixed size, so that it can be sent as it is. */
typedef struct {
    char address[64];
    int32_t port;
} TcpEnd;

/* If `*port` is 0, it is set to one that the system chose. The socket does not listen yet. */
int tcp_bind(const char *address, int *port, GError **error);
/* No answer is a SPIN_ERROR_UNREACHABLE. With a timeout of 0 it tries for as long as the system does. */
int tcp_connect(const char *address, int port, int timeout_s, GError **error);

/* The address is empty if the socket has no such end. */
TcpEnd tcp_own_end(int socket);
TcpEnd tcp_other_end(int socket);
bool tcp_has_hung_up(int socket);
