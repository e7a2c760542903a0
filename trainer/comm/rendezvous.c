#include "trainer/comm/rendezvous.h"

#include <gio/gio.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#define RETRY_US 1000
#define BIND_PATIENCE_US G_USEC_PER_SEC
/* For one try at connecting, and for a caller to say who it is. */
#define GREETING_TIMEOUT_S 2
#define LONGEST_MESSAGE (1 << 20)
#define WELCOME "welcome"

struct Rendezvous {
    int rank, world_size;
    GSocket **links; /* by rank: rank 0 has one to each peer, and a peer has only the first */
    char *own_address;
};

static bool send_all(GSocket *socket, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        gssize sent = g_socket_send(socket, (const char *)data + done, bytes - done, NULL, NULL);

        if (sent <= 0)
            return false;
        done += sent;
    }
    return true;
}

static bool receive_all(GSocket *socket, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        gssize received = g_socket_receive(socket, (char *)data + done, bytes - done, NULL, NULL);

        if (received <= 0)
            return false;
        done += received;
    }
    return true;
}

static bool send_message(GSocket *socket, const void *data, size_t bytes)
{
    uint32_t length = GUINT32_TO_LE(bytes);

    return send_all(socket, &length, sizeof length) && send_all(socket, data, bytes);
}

/* Its bytes are followed by a NUL. */
static GBytes *receive_message(GSocket *socket)
{
    uint32_t length = 0;

    if (!receive_all(socket, &length, sizeof length) || GUINT32_FROM_LE(length) > LONGEST_MESSAGE)
        return NULL;
    length = GUINT32_FROM_LE(length);

    g_autofree char *data = g_malloc0(length + 1);
    return receive_all(socket, data, length) ? g_bytes_new_take(g_steal_pointer(&data), length) : NULL;
}

static bool message_is(GBytes *message, const char *text)
{
    return message && g_strcmp0(g_bytes_get_data(message, NULL), text) == 0;
}

static char *greeting_of(const ProcessGroup *gang, int rank)
{
    return g_strdup_printf("rank %d of %d in %s", rank, gang->world_size, gang->token);
}

static void prepare_link(GSocket *socket)
{
    g_socket_set_timeout(socket, GREETING_TIMEOUT_S);
    g_socket_set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1, NULL);
}

static GSocket *socket_for(GSocketAddress *address, GError **error)
{
    return g_socket_new(g_socket_address_get_family(address), G_SOCKET_TYPE_STREAM, G_SOCKET_PROTOCOL_TCP, error);
}

/* The last attempt's rank 0 may be just letting go of the port. */
static bool bind_patiently(GSocket *listener, GSocketAddress *address, GError **error)
{
    int64_t deadline_us = g_get_monotonic_time() + BIND_PATIENCE_US;

    while (g_get_monotonic_time() < deadline_us) {
        if (g_socket_bind(listener, address, TRUE, NULL))
            return true;
        g_usleep(RETRY_US);
    }
    return g_socket_bind(listener, address, TRUE, error);
}

/* False for anyone but a rank of this gang that has not come yet. */
static bool admit(Rendezvous *rendezvous, const ProcessGroup *gang, GSocket *caller)
{
    prepare_link(caller);

    g_autoptr(GBytes) greeting = receive_message(caller);
    for (int rank = 1; rank < gang->world_size; rank++) {
        g_autofree char *expected = greeting_of(gang, rank);

        if (!rendezvous->links[rank] && message_is(greeting, expected) &&
            send_message(caller, WELCOME, strlen(WELCOME))) {
            g_socket_set_timeout(caller, 0);
            rendezvous->links[rank] = g_object_ref(caller);
            return true;
        }
    }
    if (greeting)
        send_message(caller, "no", 2);
    return false;
}

static bool receive_peers(Rendezvous *rendezvous, const ProcessGroup *gang, GSocketAddress *address, GError **error)
{
    g_autoptr(GSocket) listener = socket_for(address, error);

    if (!listener)
        return false;
    g_socket_set_listen_backlog(listener, SOMAXCONN);
    if (!bind_patiently(listener, address, error) || !g_socket_listen(listener, error))
        return false;
    for (int present = 1; present < gang->world_size;) {
        g_autoptr(GSocket) caller = g_socket_accept(listener, NULL, error);

        if (!caller)
            return false;
        present += admit(rendezvous, gang, caller);
    }
    rendezvous->own_address = g_strdup(gang->master_address);
    return true;
}

/* The answer to one call, or NULL. A call to a free port of this machine can reach itself, and hear its greeting. */
static GBytes *call_master(GSocket *socket, GSocketAddress *address, const char *greeting)
{
    prepare_link(socket);
    g_socket_set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, NULL);
    if (!g_socket_connect(socket, address, NULL, NULL) || !send_message(socket, greeting, strlen(greeting)))
        return NULL;

    /* Rank 0 may be held up by a silent stranger; giving up now would leave it a dead link. */
    g_socket_set_timeout(socket, 0);
    g_autoptr(GBytes) answer = receive_message(socket);
    return message_is(answer, greeting) ? NULL : g_steal_pointer(&answer);
}

static bool find_master(Rendezvous *rendezvous, const ProcessGroup *gang, GSocketAddress *address, GError **error)
{
    g_autofree char *greeting = greeting_of(gang, gang->rank);
    g_autoptr(GBytes) answer = NULL;

    while (!answer) {
        rendezvous->links[0] = socket_for(address, error);
        if (!rendezvous->links[0])
            return false;
        answer = call_master(rendezvous->links[0], address, greeting);
        if (!answer) {
            g_clear_object(&rendezvous->links[0]);
            g_usleep(RETRY_US);
        }
    }
    if (!message_is(answer, WELCOME))
        return fail(error, SPIN_ERROR_SYSTEM, "another gang is there, and turned this rank away");

    g_autoptr(GSocketAddress) own = g_socket_get_local_address(rendezvous->links[0], error);
    if (own)
        rendezvous->own_address =
            g_inet_address_to_string(g_inet_socket_address_get_address((GInetSocketAddress *)own));
    return own != NULL;
}

Rendezvous *rendezvous_join(const ProcessGroup *gang, GError **error)
{
    g_autoptr(GSocketAddress) address = g_inet_socket_address_new_from_string(gang->master_address, gang->master_port);
    g_autoptr(Rendezvous) rendezvous = g_new0(Rendezvous, 1);
    g_autoptr(GError) cause = NULL;

    *rendezvous = (Rendezvous){gang->rank, gang->world_size, g_new0(GSocket *, gang->world_size)};
    if (!address)
        fail(error, SPIN_ERROR_INPUT, "rank 0's address \"%s\" is not an IP address", gang->master_address);
    else if (!(gang->rank == 0 ? receive_peers : find_master)(rendezvous, gang, address, &cause))
        fail(error, SPIN_ERROR_SYSTEM, "cannot meet the other ranks at %s port %d: %s", gang->master_address,
             gang->master_port, cause->message);
    else
        return g_steal_pointer(&rendezvous);
    return NULL;
}

void rendezvous_free(Rendezvous *rendezvous)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++)
        g_clear_object(&rendezvous->links[rank]);
    g_free(rendezvous->links);
    g_free(rendezvous->own_address);
    g_free(rendezvous);
}

const char *rendezvous_own_address(const Rendezvous *rendezvous)
{
    return rendezvous->own_address;
}

static bool lost(int rank, GError **error)
{
    return fail(error, SPIN_ERROR_UNREACHABLE, "the connection to rank %d is lost", rank);
}

static bool receive_into(GPtrArray *messages, const Rendezvous *rendezvous, int from, GError **error)
{
    GBytes *message = receive_message(rendezvous->links[from]);

    if (!message)
        return lost(from, error);
    g_ptr_array_add(messages, message);
    return true;
}

static bool send_each(const GPtrArray *messages, const Rendezvous *rendezvous, int to, GError **error)
{
    for (size_t i = 0; i < messages->len; i++) {
        GBytes *message = g_ptr_array_index(messages, i);

        if (!send_message(rendezvous->links[to], g_bytes_get_data(message, NULL), g_bytes_get_size(message)))
            return lost(to, error);
    }
    return true;
}

GPtrArray *rendezvous_gather(Rendezvous *rendezvous, const void *message, size_t bytes, GError **error)
{
    g_autoptr(GPtrArray) messages = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    bool ok = true;

    if (rendezvous->rank == 0) {
        g_ptr_array_add(messages, g_bytes_new(message, bytes));
        for (int rank = 1; ok && rank < rendezvous->world_size; rank++)
            ok = receive_into(messages, rendezvous, rank, error);
        for (int rank = 1; ok && rank < rendezvous->world_size; rank++)
            ok = send_each(messages, rendezvous, rank, error);
    } else {
        ok = send_message(rendezvous->links[0], message, bytes) || lost(0, error);
        for (int rank = 0; ok && rank < rendezvous->world_size; rank++)
            ok = receive_into(messages, rendezvous, 0, error);
    }
    return ok ? g_steal_pointer(&messages) : NULL;
}

bool rendezvous_is_whole(const Rendezvous *rendezvous, GError **error)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++) {
        GSocket *link = rendezvous->links[rank];

        if (link && poll(&(struct pollfd){g_socket_get_fd(link), POLLRDHUP}, 1, 0) > 0)
            return lost(rank, error);
    }
    return true;
}

void rendezvous_hang_up(Rendezvous *rendezvous)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++)
        if (rendezvous->links[rank])
            shutdown(g_socket_get_fd(rendezvous->links[rank]), SHUT_RDWR);
}
