/*
 * A TLS 1.3 connection between two holders of one key, which is its external pre-shared key. There are no
 * certificates. The first read or write does the handshake, so no byte passes until both ends have proved the key.
 */
#pragma once

#include <poll.h>

#include "syncset/protocol/wire.h"

typedef struct Tls Tls;

typedef enum {
    TLS_CLIENT,
    TLS_SERVER,
} TlsRole;

/*
 * Keeps the whole process from reading openssl.cnf, if it has not yet. That file names modules of the node's own
 * OpenSSL, and a rank may have another. A process that also downloads needs the file.
 */
void tls_ignore_configuration(void);

/* Takes the connected socket, even if it fails. */
Tls *tls_new(int socket, TlsRole role, const char *key, GError **error);
void tls_free(Tls *tls);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tls, tls_free)
int tls_socket(const Tls *tls);

/*
 * These never block. They return how many bytes they moved, or -1 with errno: EAGAIN to wait for the socket and call
 * again with the same bytes, EACCES if the other end has refused the key, or ECONNRESET for any other end of it.
 * A read takes one record of up to 16 KiB. If it had room for all of that, `poll` shows whether there is more.
 */
ssize_t tls_read(Tls *tls, void *data, size_t bytes);
ssize_t tls_write(Tls *tls, const void *data, size_t bytes);
/* Returns what the last call that gave EAGAIN waits for. */
struct pollfd tls_awaited(const Tls *tls);

/* These block, until the other end has been silent for the timeout or, if that is UNSET, without end. */
bool tls_read_all(Tls *tls, void *data, size_t bytes, int timeout_ms);
bool tls_write_all(Tls *tls, const void *data, size_t bytes, int timeout_ms);

/* What follows goes in clear. Both ends must call this at the same place in the stream. */
void tls_stop_encrypting(Tls *tls);
/* Takes many records from the socket at once. From then on, read until EAGAIN before polling. */
void tls_read_ahead(Tls *tls);
/* Hands the connection over to the main loop. */
Wire *tls_into_wire(Tls *tls, const WireHandlers *handlers, void *data);

/* A connection changes its traffic key after it has sent this many records. Only tests set it. */
extern int64_t tls_records_per_key;
