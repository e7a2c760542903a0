/*
 * HTTP on 127.0.0.1, on one thread of its own. Only a GET for a loopback name, whose path begins with the token, gets
 * anything but a refusal. The token is in the path because a cookie would also go to every other port of the machine.
 */
#pragma once

#include "syncset/base/error.h"

typedef struct Server Server;

/* Port 0 is any free one. */
Server *server_start(const char *home, int port, GError **error);
void server_stop(Server *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Server, server_stop)

int server_port(const Server *server);
const char *server_token(const Server *server);
