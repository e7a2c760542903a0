/*
 * Takes calls on ports that anyone may reach, and passes on only the callers that prove a key. All handshakes go on
 * side by side, so a stranger who says nothing, or nonsense, holds nobody up.
 */
#pragma once

#include "trainer/comm/tls.h"

typedef struct Listener Listener;

/* Borrows the key. At most `expected` callers have it. */
Listener *listener_new(const char *key, int expected);
void listener_free(Listener *listener);

/* If `*port` is 0, it is set to one that the system chose. */
bool listener_add(Listener *listener, const char *address, int *port, GError **error);
/*
 * Waits for something to happen, for at most the timeout. If that completes a caller's handshake and greeting, which
 * is its first write and has exactly `bytes`, it sets `caller`.
 */
bool listener_poll(Listener *listener, int timeout_ms, Tls **caller, void *greeting, size_t bytes, GError **error);
