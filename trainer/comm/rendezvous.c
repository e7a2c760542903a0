#include "trainer/comm/rendezvous.h"

#include <fcntl.h>
#include <gio/gio.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "syncset/base/units.h"

#define RETRY_US 1000
#define BIND_PATIENCE_US G_USEC_PER_SEC
/* One try at connecting takes no longer than this, and neither may a caller take to say who it is. */
#define GREETING_TIMEOUT_S 2
#define LONGEST_MESSAGE (1 << 20)
#define GREETING_PREFIX "rank "
#define WELCOME "welcome"
#define REFUSAL "no"

struct Rendezvous {
    int rank, world_size;
    char *token;
    GSocket **links; /* These are indexed by rank. Rank 0 has one to each peer, and a peer has only the first. */
    char **notes;
    char *own_address;
    GPtrArray *listeners;
    GSocket *reservation;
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

/* The greeting's message may go on after a NUL, with the rank's note. */
static char *greeting_of(const Rendezvous *rendezvous, int64_t rank)
{
    return g_strdup_printf(GREETING_PREFIX "%" G_GINT64_FORMAT " of %d in %s", rank, rendezvous->world_size,
                           rendezvous->token);
}

static void prepare_link(GSocket *socket)
{
    g_socket_set_timeout(socket, GREETING_TIMEOUT_S);
    g_socket_set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1, NULL);
}

static bool has_hung_up(GSocket *link)
{
    return poll(&(struct pollfd){g_socket_get_fd(link), POLLRDHUP}, 1, 0) > 0;
}

/* Takes the address. */
static char *host_of(GSocketAddress *taken)
{
    g_autoptr(GSocketAddress) address = taken;

    return address ? g_inet_address_to_string(g_inet_socket_address_get_address((GInetSocketAddress *)address)) : NULL;
}

static GSocket *socket_for(const char *host, int port, GSocketAddress **address, GError **error)
{
    *address = g_inet_socket_address_new_from_string(host, port);
    if (*address)
        return g_socket_new(g_socket_address_get_family(*address), G_SOCKET_TYPE_STREAM, G_SOCKET_PROTOCOL_TCP, error);
    fail(error, SPIN_ERROR_INPUT, "rank 0's address \"%s\" is not an IP address", host);
    return NULL;
}

/* The last attempt's rank 0 may be just letting go of a port that is asked for by number. */
static GSocket *bind_socket(const char *host, int *port, GError **error)
{
    int64_t deadline_us = g_get_monotonic_time() + (*port ? BIND_PATIENCE_US : 0);
    g_autoptr(GSocketAddress) wanted = NULL;
    g_autoptr(GSocket) socket = socket_for(host, *port, &wanted, error);

    if (!socket)
        return NULL;
    for (bool is_last = false; !g_socket_bind(socket, wanted, true, is_last ? error : NULL); g_usleep(RETRY_US)) {
        if (is_last)
            return NULL;
        is_last = g_get_monotonic_time() >= deadline_us;
    }

    g_autoptr(GSocketAddress) bound = g_socket_get_local_address(socket, error);
    if (!bound)
        return NULL;
    *port = g_inet_socket_address_get_port((GInetSocketAddress *)bound);
    return g_steal_pointer(&socket);
}

Rendezvous *rendezvous_new(int rank, int world_size, const char *token)
{
    Rendezvous *rendezvous = g_new(Rendezvous, 1);

    *rendezvous = (Rendezvous){rank,
                               world_size,
                               g_strdup(token),
                               g_new0(GSocket *, world_size),
                               g_new0(char *, world_size),
                               .listeners = g_ptr_array_new_with_free_func(g_object_unref)};
    return rendezvous;
}

void rendezvous_free(Rendezvous *rendezvous)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++) {
        g_clear_object(&rendezvous->links[rank]);
        g_free(rendezvous->notes[rank]);
    }
    g_clear_object(&rendezvous->reservation);
    g_ptr_array_unref(rendezvous->listeners);
    g_free(rendezvous->links);
    g_free(rendezvous->notes);
    g_free(rendezvous->own_address);
    g_free(rendezvous->token);
    g_free(rendezvous);
}

bool rendezvous_listen(Rendezvous *rendezvous, const char *address, int *port, GError **error)
{
    g_autoptr(GSocket) listener = bind_socket(address, port, error);

    if (!listener)
        return false;
    g_socket_set_listen_backlog(listener, SOMAXCONN);
    if (!g_socket_listen(listener, error))
        return false;
    g_socket_set_blocking(listener, false);
    g_ptr_array_add(rendezvous->listeners, g_steal_pointer(&listener));
    return true;
}

/* Returns the rank of this gang that the text greets as, or 0. */
static int rank_of_greeting(const Rendezvous *rendezvous, const char *text)
{
    int64_t rank =
        g_str_has_prefix(text, GREETING_PREFIX) ? g_ascii_strtoll(text + strlen(GREETING_PREFIX), NULL, 10) : 0;
    g_autofree char *expected = greeting_of(rendezvous, rank);

    return rank > 0 && rank < rendezvous->world_size && g_str_equal(text, expected) ? (int)rank : 0;
}

/* A caller from another node shows which of rank 0's addresses leads out. */
static void learn_own_address(Rendezvous *rendezvous, GSocket *caller)
{
    g_autofree char *ours = host_of(g_socket_get_local_address(caller, NULL));
    g_autofree char *theirs = host_of(g_socket_get_remote_address(caller, NULL));

    if (!rendezvous->own_address && theirs && g_strcmp0(ours, theirs) != 0)
        rendezvous->own_address = g_steal_pointer(&ours);
}

/* Turning a stranger away is no failure. A rank that has given up on one call may make another. */
static bool admit(Rendezvous *rendezvous, GSocket *caller, GError **error)
{
    prepare_link(caller);

    g_autoptr(GBytes) greeting = receive_message(caller);
    size_t bytes = 0;
    const char *text = greeting ? g_bytes_get_data(greeting, &bytes) : NULL;
    if (!text || has_hung_up(caller))
        return true;

    int rank = rank_of_greeting(rendezvous, text);
    if (rank && rendezvous->links[rank] && !has_hung_up(rendezvous->links[rank]))
        return fail(error, SPIN_ERROR_INPUT, "two processes say that they are rank %d", rank);

    const char *answer = rank ? WELCOME : REFUSAL;
    if (send_message(caller, answer, strlen(answer)) && rank) {
        g_socket_set_timeout(caller, 0);
        g_set_object(&rendezvous->links[rank], caller);
        replace_text(&rendezvous->notes[rank], g_strdup(text + MIN(strlen(text) + 1, bytes)));
        learn_own_address(rendezvous, caller);
    }
    return true;
}

static bool admit_callers(Rendezvous *rendezvous, int timeout_ms, GError **error)
{
    g_autoptr(GArray) watched = g_array_new(false, false, sizeof(struct pollfd));

    FOR_EACH (GSocket, listener, rendezvous->listeners)
        g_array_append_vals(watched, &(struct pollfd){g_socket_get_fd(listener), POLLIN}, 1);
    poll((struct pollfd *)watched->data, watched->len, timeout_ms);
    FOR_EACH (GSocket, listener, rendezvous->listeners) {
        g_autoptr(GError) fault = NULL;
        g_autoptr(GSocket) caller = g_socket_accept(listener, NULL, &fault);

        if (caller && !admit(rendezvous, caller, error))
            return false;
        if (!caller && !g_error_matches(fault, G_IO_ERROR, G_IO_ERROR_WOULD_BLOCK))
            return fail(error, SPIN_ERROR_SYSTEM, "%s", fault->message);
    }
    return true;
}

static bool fail_for_absence(const Rendezvous *rendezvous, int absent, int64_t timeout_ms, GError **error)
{
    g_autofree char *timeout = format_duration(timeout_ms);
    int present = 1;

    for (int rank = 1; rank < rendezvous->world_size; rank++)
        present += rendezvous->links[rank] != NULL;
    return fail(error, SPIN_ERROR_UNREACHABLE, "only %d of %d ranks came within %s, and rank %d did not", present,
                rendezvous->world_size, timeout, absent);
}

bool rendezvous_accept(Rendezvous *rendezvous, int64_t timeout_ms, GError **error)
{
    int64_t began_ms = g_get_monotonic_time() / 1000;

    for (int rank = 1; rank < rendezvous->world_size; rank++)
        while (!rendezvous->links[rank]) {
            int64_t left_ms = timeout_ms == UNSET ? G_MAXINT : timeout_ms - (g_get_monotonic_time() / 1000 - began_ms);

            if (left_ms <= 0)
                return fail_for_absence(rendezvous, rank, timeout_ms, error);
            if (!admit_callers(rendezvous, (int)MIN(left_ms, G_MAXINT), error))
                return false;
        }
    g_ptr_array_set_size(rendezvous->listeners, 0);
    return true;
}

/* Returns the answer, or NULL. A call to a free port of this machine can reach itself, and hear its own greeting. */
static GBytes *greet(const Rendezvous *rendezvous, GSocket *socket, const char *note, int patience_s)
{
    g_autofree char *greeting = greeting_of(rendezvous, rendezvous->rank);
    g_autoptr(GString) message = g_string_append(g_string_append_c(g_string_new(greeting), '\0'), note);

    if (!send_message(socket, message->str, message->len))
        return NULL;
    g_socket_set_timeout(socket, patience_s);

    g_autoptr(GBytes) answer = receive_message(socket);
    g_socket_set_timeout(socket, 0);
    return message_is(answer, greeting) ? NULL : g_steal_pointer(&answer);
}

bool rendezvous_call(Rendezvous *rendezvous, const char *address, int port, const char *note, int patience_s,
                     GError **error)
{
    g_autoptr(GSocketAddress) master = NULL;
    g_autoptr(GSocket) socket = socket_for(address, port, &master, error);

    if (!socket)
        return false;
    prepare_link(socket);
    g_socket_set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, NULL);

    g_autoptr(GBytes) answer =
        g_socket_connect(socket, master, NULL, NULL) ? greet(rendezvous, socket, note, patience_s) : NULL;
    if (!answer)
        return fail(error, SPIN_ERROR_UNREACHABLE, "rank 0 does not answer");
    if (!message_is(answer, WELCOME))
        return fail(error, SPIN_ERROR_SYSTEM, "another gang is there, and turned this rank away");
    rendezvous->own_address = host_of(g_socket_get_local_address(socket, error));
    rendezvous->links[0] = g_steal_pointer(&socket);
    return rendezvous->own_address != NULL;
}

static bool meet_at_master(Rendezvous *rendezvous, const ProcessGroup *group, GError **error)
{
    int port = group->master_port;

    if (group->rank == 0) {
        rendezvous->own_address = g_strdup(group->master_address);
        return rendezvous_listen(rendezvous, group->master_address, &port, error) &&
               rendezvous_accept(rendezvous, UNSET, error);
    }
    /* Rank 0 may not be listening yet. Once it is, a silent stranger may hold it up, so the call waits without end. */
    while (!rendezvous_call(rendezvous, group->master_address, port, "", 0, error)) {
        if (!g_error_matches(*error, SPIN_ERROR, SPIN_ERROR_UNREACHABLE))
            return false;
        g_clear_error(error);
        g_usleep(RETRY_US);
    }
    return true;
}

Rendezvous *rendezvous_join(const ProcessGroup *group, GError **error)
{
    g_autoptr(Rendezvous) rendezvous = rendezvous_new(group->rank, group->world_size, group->token);
    g_autoptr(GError) cause = NULL;

    if (meet_at_master(rendezvous, group, &cause))
        return g_steal_pointer(&rendezvous);
    fail(error, g_error_matches(cause, SPIN_ERROR, SPIN_ERROR_INPUT) ? SPIN_ERROR_INPUT : SPIN_ERROR_SYSTEM,
         "cannot meet the other ranks at %s port %d: %s", group->master_address, group->master_port, cause->message);
    return NULL;
}

const char *rendezvous_note(const Rendezvous *rendezvous, int rank)
{
    return rendezvous->notes[rank];
}

int rendezvous_take_link(Rendezvous *rendezvous, int rank)
{
    g_autoptr(GSocket) link = g_steal_pointer(&rendezvous->links[rank]);

    return link ? fcntl(g_socket_get_fd(link), F_DUPFD_CLOEXEC, 0) : -1;
}

Wire *rendezvous_take_wire(Rendezvous *rendezvous, int rank, const WireHandlers *handlers, void *data)
{
    int link = rendezvous_take_link(rendezvous, rank);

    return link < 0 ? NULL : wire_new(link, handlers, data);
}

bool rendezvous_reserve_port(Rendezvous *rendezvous, int *port, GError **error)
{
    *port = 0;
    rendezvous->reservation = bind_socket(rendezvous_own_address(rendezvous), port, error);
    return rendezvous->reservation != NULL;
}

const char *rendezvous_own_address(const Rendezvous *rendezvous)
{
    return rendezvous->own_address ?: LOOPBACK;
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

bool rendezvous_barrier(Rendezvous *rendezvous, GError **error)
{
    g_autoptr(GPtrArray) messages = rendezvous_gather(rendezvous, "", 0, error);

    return messages != NULL;
}

bool rendezvous_is_whole(const Rendezvous *rendezvous, GError **error)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++)
        if (rendezvous->links[rank] && has_hung_up(rendezvous->links[rank]))
            return lost(rank, error);
    return true;
}

void rendezvous_hang_up(Rendezvous *rendezvous)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++)
        if (rendezvous->links[rank])
            shutdown(g_socket_get_fd(rendezvous->links[rank]), SHUT_RDWR);
}
