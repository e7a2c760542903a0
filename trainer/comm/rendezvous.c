#include "trainer/comm/rendezvous.h"

#include <errno.h>
#include <sys/socket.h>

#include "syncset/base/files.h"
#include "syncset/base/units.h"
#include "trainer/comm/listener.h"
#include "trainer/comm/sockets.h"

#define RETRY_US 1000
/* One try at connecting to rank 0 takes no longer than this. */
#define CONNECT_TIMEOUT_S 2
#define LONGEST_MESSAGE (1 << 20)

/*
 * A caller says this first, and is answered with a byte: whether it is admitted. All ranks have the same key, so it
 * names the callee too, or whoever controls the network could put its call through to another rank.
 */
typedef struct {
    int32_t caller, callee, world_size;
    char note[52];
} Greeting;

struct Rendezvous {
    int rank, world_size;
    char *key;
    Tls **links; /* These are indexed by rank. Of any two ranks, the higher calls the lower. */
    char **notes;
    char *own_address;
    Listener *listener;
    Fd reservation;
};

Rendezvous *rendezvous_new(int rank, int world_size, const char *key)
{
    return NEW(Rendezvous, rank, world_size, g_strdup(key), g_new0(Tls *, world_size), g_new0(char *, world_size),
               .reservation = -1);
}

void rendezvous_free(Rendezvous *rendezvous)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++) {
        g_clear_pointer(&rendezvous->links[rank], tls_free);
        g_free(rendezvous->notes[rank]);
    }
    fd_close(&rendezvous->reservation);
    g_clear_pointer(&rendezvous->listener, listener_free);
    g_free(rendezvous->links);
    g_free(rendezvous->notes);
    g_free(rendezvous->own_address);
    g_free(rendezvous->key);
    g_free(rendezvous);
}

bool rendezvous_listen(Rendezvous *rendezvous, const char *address, int *port, GError **error)
{
    if (!rendezvous->listener)
        rendezvous->listener = listener_new(rendezvous->key, rendezvous->world_size);
    return listener_add(rendezvous->listener, address, port, error);
}

static bool has_hung_up(const Tls *link)
{
    return tcp_has_hung_up(tls_socket(link));
}

/* A caller from another node shows which of rank 0's addresses leads out. */
static void learn_own_address(Rendezvous *rendezvous, const Tls *caller)
{
    TcpEnd ours = tcp_own_end(tls_socket(caller)), theirs = tcp_other_end(tls_socket(caller));

    if (!rendezvous->own_address && *theirs.address && !g_str_equal(ours.address, theirs.address))
        rendezvous->own_address = g_strdup(ours.address);
}

/* Turning a caller away is no failure. A rank that has given up on one call may make another. */
static bool admit_next(Rendezvous *rendezvous, int timeout_ms, GError **error)
{
    g_autoptr(Tls) caller = NULL;
    Greeting greeting;

    if (!listener_poll(rendezvous->listener, timeout_ms, &caller, &greeting, sizeof greeting, error))
        return false;
    if (!caller || has_hung_up(caller))
        return true;

    int rank = greeting.caller;
    uint8_t is_admitted = greeting.callee == rendezvous->rank && greeting.world_size == rendezvous->world_size &&
                          rank > rendezvous->rank && rank < rendezvous->world_size;
    if (is_admitted && rendezvous->links[rank] && !has_hung_up(rendezvous->links[rank]))
        return fail(error, SPIN_ERROR_INPUT, "two processes say that they are rank %d", rank);
    if (tls_write(caller, &is_admitted, 1) == 1 && is_admitted) {
        learn_own_address(rendezvous, caller);
        replace_text(&rendezvous->notes[rank], g_strndup(greeting.note, sizeof greeting.note));
        g_clear_pointer(&rendezvous->links[rank], tls_free);
        rendezvous->links[rank] = g_steal_pointer(&caller);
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

    for (int rank = rendezvous->rank + 1; rank < rendezvous->world_size; rank++)
        while (!rendezvous->links[rank]) {
            int64_t left_ms = timeout_ms == UNSET ? G_MAXINT : timeout_ms - (g_get_monotonic_time() / 1000 - began_ms);

            if (left_ms <= 0)
                return fail_for_absence(rendezvous, rank, timeout_ms, error);
            if (!admit_next(rendezvous, (int)MIN(left_ms, G_MAXINT), error))
                return false;
        }
    g_clear_pointer(&rendezvous->listener, listener_free);
    return true;
}

/* Takes the socket. A call to a free port of this machine can reach itself, which is no answer either. */
static bool greet(Rendezvous *rendezvous, int socket, int callee, const char *note, int timeout_ms, GError **error)
{
    g_autoptr(Tls) link = tls_new(socket, TLS_CLIENT, rendezvous->key, error);
    Greeting greeting = {rendezvous->rank, callee, rendezvous->world_size};
    uint8_t is_admitted = false;

    if (!link)
        return false;
    g_strlcpy(greeting.note, note, sizeof greeting.note);
    if (!(tls_write_all(link, &greeting, sizeof greeting, timeout_ms) &&
          tls_read_all(link, &is_admitted, 1, timeout_ms)) &&
        errno != EACCES)
        return fail(error, SPIN_ERROR_UNREACHABLE, "rank %d does not answer", callee);
    if (!is_admitted)
        return fail(error, SPIN_ERROR_SYSTEM, "another gang is there, and turned this rank away");
    rendezvous->links[callee] = g_steal_pointer(&link);
    return true;
}

bool rendezvous_call(Rendezvous *rendezvous, const char *address, int port, const char *note, int patience_s,
                     GError **error)
{
    int socket = tcp_connect(address, port, CONNECT_TIMEOUT_S, error);

    if (socket < 0 || !greet(rendezvous, socket, 0, note, patience_s ? patience_s * 1000 : UNSET, error))
        return false;

    TcpEnd ours = tcp_own_end(socket);
    rendezvous->own_address = g_strdup(ours.address);
    return true;
}

/* Returns whether a call had no answer and is worth making again. If so, it clears the error and pauses. */
static bool may_call_again(GError **error)
{
    if (!g_error_matches(*error, SPIN_ERROR, SPIN_ERROR_UNREACHABLE))
        return false;
    g_clear_error(error);
    g_usleep(RETRY_US);
    return true;
}

static bool meet_at_master(Rendezvous *rendezvous, const ProcessGroup *group, GError **error)
{
    int port = group->master_port;

    if (group->rank == 0) {
        rendezvous->own_address = g_strdup(group->master_address);
        return rendezvous_listen(rendezvous, group->master_address, &port, error) &&
               rendezvous_accept(rendezvous, UNSET, error);
    }
    /* Rank 0 may not be listening yet. */
    while (!rendezvous_call(rendezvous, group->master_address, port, "", 0, error))
        if (!may_call_again(error))
            return false;
    return true;
}

Rendezvous *rendezvous_join(const ProcessGroup *group, GError **error)
{
    g_autoptr(Rendezvous) rendezvous = rendezvous_new(group->rank, group->world_size, group->key);
    g_autoptr(GError) cause = NULL;

    tls_ignore_configuration();
    if (meet_at_master(rendezvous, group, &cause))
        return g_steal_pointer(&rendezvous);
    fail(error, g_error_matches(cause, SPIN_ERROR, SPIN_ERROR_INPUT) ? SPIN_ERROR_INPUT : SPIN_ERROR_SYSTEM,
         "cannot meet the other ranks at %s port %d: %s", group->master_address, group->master_port, cause->message);
    return NULL;
}

/* The peer is known to listen, so only a call that it has dropped among a crowd of strangers is made again. */
static bool call_peer(Rendezvous *rendezvous, int rank, GBytes *where, GError **error)
{
    const TcpEnd *end = g_bytes_get_data(where, NULL);
    g_autoptr(GError) cause = NULL;

    if (g_bytes_get_size(where) != sizeof *end)
        return fail(error, SPIN_ERROR_INPUT, "rank %d does not train on CPUs, as this rank does", rank);
    for (int socket; (socket = tcp_connect(end->address, end->port, 0, &cause)) >= 0;) {
        if (greet(rendezvous, socket, rank, "", UNSET, &cause))
            return true;
        if (!may_call_again(&cause))
            break;
    }
    return fail(error, cause->code, "cannot reach rank %d: %s", rank, cause->message);
}

bool rendezvous_connect_all(Rendezvous *rendezvous, GError **error)
{
    bool is_called = rendezvous->rank > 0 && rendezvous->rank < rendezvous->world_size - 1;
    TcpEnd ours = {0};

    g_strlcpy(ours.address, rendezvous_own_address(rendezvous), sizeof ours.address);
    if (is_called && !rendezvous_listen(rendezvous, ours.address, &ours.port, error))
        return false;

    g_autoptr(GPtrArray) ends = rendezvous_gather(rendezvous, &ours, sizeof ours, error);
    if (!ends)
        return false;
    for (int rank = 1; rank < rendezvous->rank; rank++)
        if (!call_peer(rendezvous, rank, ends->pdata[rank], error))
            return false;
    return rendezvous_accept(rendezvous, UNSET, error);
}

const char *rendezvous_note(const Rendezvous *rendezvous, int rank)
{
    return rendezvous->notes[rank];
}

Tls *rendezvous_link(const Rendezvous *rendezvous, int rank)
{
    return rendezvous->links[rank];
}

Wire *rendezvous_take_wire(Rendezvous *rendezvous, int rank, const WireHandlers *handlers, void *data)
{
    Tls *link = g_steal_pointer(&rendezvous->links[rank]);

    return link ? tls_into_wire(link, handlers, data) : NULL;
}

bool rendezvous_reserve_port(Rendezvous *rendezvous, int *port, GError **error)
{
    *port = 0;
    rendezvous->reservation = tcp_bind(rendezvous_own_address(rendezvous), port, error);
    return rendezvous->reservation >= 0;
}

const char *rendezvous_own_address(const Rendezvous *rendezvous)
{
    return rendezvous->own_address ?: LOOPBACK;
}

bool rendezvous_fail_for_loss(int rank, GError **error)
{
    return fail(error, SPIN_ERROR_UNREACHABLE, "the connection to rank %d is lost", rank);
}

static bool send_message(const Rendezvous *rendezvous, int to, const void *data, size_t bytes, GError **error)
{
    Tls *link = rendezvous->links[to];

    return (tls_write_all(link, &(uint32_t){bytes}, sizeof(uint32_t), UNSET) &&
            tls_write_all(link, data, bytes, UNSET)) ||
           rendezvous_fail_for_loss(to, error);
}

static bool receive_into(GPtrArray *messages, const Rendezvous *rendezvous, int from, GError **error)
{
    uint32_t bytes = 0;

    if (!tls_read_all(rendezvous->links[from], &bytes, sizeof bytes, UNSET) || bytes > LONGEST_MESSAGE)
        return rendezvous_fail_for_loss(from, error);

    void *data = g_malloc(bytes);
    g_ptr_array_add(messages, g_bytes_new_take(data, bytes));
    return tls_read_all(rendezvous->links[from], data, bytes, UNSET) || rendezvous_fail_for_loss(from, error);
}

static bool send_each(const GPtrArray *messages, const Rendezvous *rendezvous, int to, GError **error)
{
    FOR_EACH (GBytes, message, messages)
        if (!send_message(rendezvous, to, g_bytes_get_data(message, NULL), g_bytes_get_size(message), error))
            return false;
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
        ok = send_message(rendezvous, 0, message, bytes, error);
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

/* Another thread may use only the connections of rank 0, since the others are made later. */
static bool is_watched(const Rendezvous *rendezvous, int rank)
{
    return (rendezvous->rank == 0 || rank == 0) && rendezvous->links[rank];
}

bool rendezvous_is_whole(const Rendezvous *rendezvous, GError **error)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++)
        if (is_watched(rendezvous, rank) && has_hung_up(rendezvous->links[rank]))
            return rendezvous_fail_for_loss(rank, error);
    return true;
}

void rendezvous_hang_up(Rendezvous *rendezvous)
{
    for (int rank = 0; rank < rendezvous->world_size; rank++)
        if (is_watched(rendezvous, rank))
            shutdown(tls_socket(rendezvous->links[rank]), SHUT_RDWR);
}
