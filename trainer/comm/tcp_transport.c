/* The transport over a TLS connection between every two ranks. The calling thread serves them all, in turns. */
#include <errno.h>

#include "trainer/comm/transport.h"

#define ENCRYPTION_VARIABLE "SPIN_COMM_ENCRYPTION"

/* This is what is left of an exchange with one peer. */
typedef struct {
    Buffer sending, receiving;
} Peer;

typedef struct {
    Transport transport;
    Rendezvous *rendezvous;
    char *send_buffers; /* They take no memory unless they are used. */
    Peer *peers;
    struct pollfd *events;
} Tcp;

static void *send_buffer(Transport *transport, int rank)
{
    return ((Tcp *)transport)->send_buffers + rank * transport->buffer_bytes;
}

/* Returns whether the connection is still there. */
static bool advance(Buffer *left, ssize_t moved)
{
    if (moved > 0)
        *left = (Buffer){(char *)left->data + moved, left->bytes - moved};
    return moved > 0 || errno == EAGAIN;
}

/* The socket is filled first, so that the link stays busy while this thread decrypts. */
static bool take_turn(Peer *peer, Tls *link)
{
    for (ssize_t moved = 0; moved >= 0 && peer->sending.bytes > 0;)
        if (!advance(&peer->sending, moved = tls_write(link, peer->sending.data, peer->sending.bytes)))
            return false;
    for (ssize_t moved = 0; moved >= 0 && peer->receiving.bytes > 0;)
        if (!advance(&peer->receiving, moved = tls_read(link, peer->receiving.data, peer->receiving.bytes)))
            return false;
    return true;
}

/* A slow peer is no failure, so there is no timeout: the controller decides what is a hang. */
static bool all_to_all(Transport *transport, const Buffer *sent, Buffer *received, GError **error)
{
    Tcp *self = (Tcp *)transport;
    int ranks = transport->world_size;

    for (int rank = 0; rank < ranks; rank++) {
        self->peers[rank] = (Peer){sent[rank], received[rank]};
        self->events[rank] = (struct pollfd){-1, .revents = POLLOUT};
    }
    while (true) {
        bool is_done = true;

        /* Each rank starts with the rank after it, so that no link takes all the traffic at once. */
        for (int distance = 1; distance < ranks; distance++) {
            int rank = (transport->rank + distance) % ranks;
            Tls *link = rendezvous_link(self->rendezvous, rank);
            Peer *peer = &self->peers[rank];

            if (self->events[rank].revents && !take_turn(peer, link))
                return rendezvous_fail_for_loss(rank, error);

            short awaited = (short)((peer->sending.bytes ? POLLOUT : 0) | (peer->receiving.bytes ? POLLIN : 0));
            self->events[rank] = (struct pollfd){awaited ? tls_socket(link) : -1, awaited};
            is_done &= !awaited;
        }
        if (is_done)
            return true;
        if (poll(self->events, ranks, -1) < 0 && errno != EINTR)
            return fail_errno(error, "cannot wait for the other ranks");
    }
}

static void close_transport(Transport *transport)
{
    Tcp *self = (Tcp *)transport;

    g_free(self->send_buffers);
    g_free(self->peers);
    g_free(self->events);
    g_free(self);
}

/* Encryption stays on unless every rank is told to turn it off. */
static bool agree_on_encryption(Rendezvous *rendezvous, const ProcessGroup *group, GError **error)
{
    const char *setting = g_getenv(ENCRYPTION_VARIABLE) ?: "on";

    if (!g_str_equal(setting, "on") && !g_str_equal(setting, "off"))
        return fail(error, SPIN_ERROR_INPUT, ENCRYPTION_VARIABLE " is \"%.40s\", not on or off", setting);

    g_autoptr(GPtrArray) settings = rendezvous_gather(rendezvous, setting, strlen(setting), error);
    if (!settings)
        return false;
    FOR_EACH (GBytes, theirs, settings)
        if (g_bytes_get_size(theirs) != strlen("off"))
            return true;
    if (group->rank == 0)
        g_print(ENCRYPTION_VARIABLE " is off: gradients and weights travel in clear\n");
    for (int rank = 0; rank < group->world_size; rank++)
        if (rank != group->rank)
            tls_stop_encrypting(rendezvous_link(rendezvous, rank));
    return true;
}

Transport *transport_tcp(Rendezvous *rendezvous, const ProcessGroup *group, size_t buffer_bytes, GError **error)
{
    int ranks = group->world_size;

    if (!rendezvous_connect_all(rendezvous, error) || !agree_on_encryption(rendezvous, group, error))
        return NULL;
    for (int rank = 0; rank < ranks; rank++)
        if (rank != group->rank)
            tls_read_ahead(rendezvous_link(rendezvous, rank));
    return (Transport *)NEW(Tcp, {send_buffer, all_to_all, close_transport, group->rank, ranks, buffer_bytes},
                            rendezvous, g_malloc_n(ranks, buffer_bytes), g_new(Peer, ranks),
                            g_new(struct pollfd, ranks));
}
