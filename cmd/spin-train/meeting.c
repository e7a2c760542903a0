#include "cmd/spin-train/meeting.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "cmd/spin-train/addresses.h"
#include "syncset/base/files.h"
#include "syncset/base/json.h"
#include "syncset/base/units.h"

#define WELCOME "welcome"

enum {
    CALL_TIMEOUT_S = 2,     /* for one try at connecting, and for a caller to say who it is */
    WELCOME_TIMEOUT_S = 10, /* rank 0 may be held up by a silent stranger */
    NOTICE_POLL_US = 10000,
    CALL_AGAIN_US = G_USEC_PER_SEC,
};

typedef struct {
    char token[40];
    uint32_t rank, cores; /* little-endian */
} Greeting;

/* Not in the private folder, whose presence says that Spin has trained there. */
static char *notice_path(const Launcher *launcher, const char *output_dir)
{
    return g_strdup_printf("%s/.spin-meeting-%s", output_dir, launcher->id);
}

static bool receive_all(GSocketConnection *connection, void *data, size_t bytes)
{
    size_t received = 0;

    g_input_stream_read_all(g_io_stream_get_input_stream(G_IO_STREAM(connection)), data, bytes, &received, NULL, NULL);
    return received == bytes;
}

static bool send_all(GSocketConnection *connection, const void *data, size_t bytes)
{
    return g_output_stream_write_all(g_io_stream_get_output_stream(G_IO_STREAM(connection)), data, bytes, NULL, NULL,
                                     NULL);
}

static int take_descriptor(GSocket *socket)
{
    g_socket_set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1, NULL);
    return fcntl(g_socket_get_fd(socket), F_DUPFD_CLOEXEC, 0);
}

static bool has_hung_up(int fd)
{
    return poll(&(struct pollfd){fd, POLLRDHUP}, 1, 0) > 0;
}

/* Takes the address. */
static char *host_of(GSocketAddress *taken)
{
    g_autoptr(GSocketAddress) address = taken;

    return address ? g_inet_address_to_string(g_inet_socket_address_get_address((GInetSocketAddress *)address)) : NULL;
}

/* On a port of the system's choice, which it hands to nobody else while the socket is open. */
static GSocket *bind_anywhere(const char *host, int *port, GError **error)
{
    g_autoptr(GSocketAddress) wanted = g_inet_socket_address_new_from_string(host, 0);
    g_autoptr(GSocket) socket = g_socket_new(g_socket_address_get_family(wanted), G_SOCKET_TYPE_STREAM, 0, error);
    g_autoptr(GSocketAddress) bound =
        socket && g_socket_bind(socket, wanted, true, error) ? g_socket_get_local_address(socket, error) : NULL;

    if (!bound)
        return NULL;
    *port = g_inet_socket_address_get_port((GInetSocketAddress *)bound);
    return g_steal_pointer(&socket);
}

typedef struct {
    Meeting *meeting;
    const Launcher *launcher;
    char *token;
    GSocket **listeners;
    struct pollfd *watched;
    size_t n_listeners;
    int present;
} Host;

static void host_clear(Host *host)
{
    for (size_t i = 0; i < host->n_listeners; i++)
        g_object_unref(host->listeners[i]);
    g_free(host->listeners);
    g_free(host->watched);
    g_free(host->token);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Host, host_clear)

/* An address that cannot be bound, such as one that IPv6 is still checking, is passed over. */
static bool post_notice(Host *host, const char *path, GError **error)
{
    g_auto(GStrv) addresses = own_addresses(host->launcher->on_one_node, error);
    g_autoptr(json_t) doors = json_array();

    if (!addresses)
        return false;
    host->listeners = g_new(GSocket *, g_strv_length(addresses));
    host->watched = g_new(struct pollfd, g_strv_length(addresses));
    for (char **address = addresses; *address; address++) {
        int port;
        g_autoptr(GSocket) listener = bind_anywhere(*address, &port, NULL);

        if (!listener)
            continue;
        g_socket_set_listen_backlog(listener, SOMAXCONN);
        g_socket_set_blocking(listener, false);
        if (!g_socket_listen(listener, error))
            return false;
        json_array_append_new(doors, json_pack("{s:s, s:i}", "address", *address, "port", port));
        host->watched[host->n_listeners] = (struct pollfd){g_socket_get_fd(listener), POLLIN};
        host->listeners[host->n_listeners++] = g_steal_pointer(&listener);
    }
    if (!host->n_listeners)
        return fail(error, SPIN_ERROR_SYSTEM, "cannot listen on any address of this node");

    g_autoptr(json_t) notice = json_pack("{s:s, s:O}", "token", host->token, "doors", doors);
    g_autofree char *text = json_to_line(notice);
    return g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, error);
}

/* A caller from another node shows which of our addresses leads out. */
static void learn_address(Meeting *meeting, GSocket *caller)
{
    g_autofree char *ours = host_of(g_socket_get_local_address(caller, NULL));
    g_autofree char *theirs = host_of(g_socket_get_remote_address(caller, NULL));

    if (!meeting->address && theirs && g_strcmp0(ours, theirs) != 0)
        meeting->address = g_steal_pointer(&ours);
}

/* Anyone without the token is dropped. A rank that has given up on one call may make another. */
static bool admit(Host *host, GSocket *caller, GError **error)
{
    g_autoptr(GSocketConnection) connection = g_socket_connection_factory_create_connection(caller);
    Meeting *meeting = host->meeting;
    Greeting greeting;

    g_socket_set_timeout(caller, CALL_TIMEOUT_S);
    if (!receive_all(connection, &greeting, sizeof greeting) ||
        strncmp(greeting.token, host->token, sizeof greeting.token) != 0 || has_hung_up(g_socket_get_fd(caller)))
        return true;

    int rank = (int)GUINT32_FROM_LE(greeting.rank);
    if (rank < 1 || rank >= host->launcher->world_size)
        return true;
    if (meeting->links[rank] >= 0 && !has_hung_up(meeting->links[rank]))
        return fail(error, SPIN_ERROR_INPUT, "two processes say that they are rank %d", rank);
    host->present += meeting->links[rank] < 0;
    fd_close(&meeting->links[rank]);
    meeting->links[rank] = take_descriptor(caller);
    meeting->cores = MIN(meeting->cores, (int)GUINT32_FROM_LE(greeting.cores));
    learn_address(meeting, caller);
    send_all(connection, WELCOME, sizeof WELCOME);
    return meeting->links[rank] >= 0 || fail_errno(error, "cannot hold a connection to rank %d", rank);
}

static bool fail_for_absence(const Host *host, int64_t timeout_ms, GError **error)
{
    g_autofree char *patience = format_duration(timeout_ms);
    int first = 1;

    while (host->meeting->links[first] >= 0)
        first++;
    return fail(error, SPIN_ERROR_UNREACHABLE,
                "only %d of %d ranks came within %s, and rank %d did not; all must see one output_dir, and reach "
                "rank 0's node",
                host->present, host->launcher->world_size, patience, first);
}

static bool receive_ranks(Host *host, int64_t timeout_ms, GError **error)
{
    int64_t deadline_ms = g_get_monotonic_time() / 1000 + timeout_ms;

    while (host->present < host->launcher->world_size) {
        int64_t left_ms = deadline_ms - g_get_monotonic_time() / 1000;

        if (left_ms <= 0)
            return fail_for_absence(host, timeout_ms, error);
        poll(host->watched, host->n_listeners, (int)MIN(left_ms, G_MAXINT));
        for (size_t i = 0; i < host->n_listeners; i++) {
            g_autoptr(GSocket) caller = g_socket_accept(host->listeners[i], NULL, NULL);

            if (caller && !admit(host, caller, error))
                return false;
        }
    }
    return true;
}

bool meeting_host(Meeting *meeting, const Launcher *launcher, const char *output_dir, int64_t timeout_ms,
                  GError **error)
{
    g_auto(Host) host = {meeting, launcher, g_uuid_string_random(), .present = 1};
    g_autofree char *notice = notice_path(launcher, output_dir);

    *meeting = (Meeting){g_new(int, launcher->world_size), launcher->cores};
    for (int rank = 0; rank < launcher->world_size; rank++)
        meeting->links[rank] = -1;
    if (launcher->world_size == 1)
        return true;

    bool met =
        make_folder(output_dir, error) && post_notice(&host, notice, error) && receive_ranks(&host, timeout_ms, error);
    g_unlink(notice);
    if (!met)
        return false;
    meeting->address = meeting->address ?: g_strdup(LOOPBACK);
    meeting->reservation = bind_anywhere(meeting->address, &meeting->port, error);
    return meeting->reservation;
}

static int call(const json_t *door, const Greeting *greeting)
{
    g_autoptr(GSocketAddress) address =
        g_inet_socket_address_new_from_string(json_get_string(door, "address") ?: "", json_get_int(door, "port"));
    g_autoptr(GSocket) socket =
        address ? g_socket_new(g_socket_address_get_family(address), G_SOCKET_TYPE_STREAM, 0, NULL) : NULL;
    char answer[sizeof WELCOME];

    if (!socket)
        return -1;
    g_socket_set_timeout(socket, CALL_TIMEOUT_S);
    if (!g_socket_connect(socket, address, NULL, NULL))
        return -1;

    g_autoptr(GSocketConnection) connection = g_socket_connection_factory_create_connection(socket);
    g_socket_set_timeout(socket, WELCOME_TIMEOUT_S);
    return send_all(connection, greeting, sizeof *greeting) && receive_all(connection, answer, sizeof answer) &&
                   memcmp(answer, WELCOME, sizeof answer) == 0
               ? take_descriptor(socket)
               : -1;
}

static int follow_notice(const json_t *notice, const Launcher *launcher)
{
    const json_t *doors = json_object_get(notice, "doors");
    Greeting greeting = {.rank = GUINT32_TO_LE(launcher->rank), .cores = GUINT32_TO_LE(launcher->cores)};
    int link = -1;

    g_strlcpy(greeting.token, json_get_string(notice, "token") ?: "", sizeof greeting.token);
    for (size_t i = 0; link < 0 && i < json_array_size(doors); i++)
        link = call(json_array_get(doors, i), &greeting);
    return link;
}

int meeting_join(const Launcher *launcher, const char *output_dir, int64_t timeout_ms, GError **error)
{
    g_autofree char *path = notice_path(launcher, output_dir), *patience = format_duration(timeout_ms);
    g_autoptr(json_t) tried = NULL;
    int64_t began_us = g_get_monotonic_time(), tried_at_us = 0;

    /* NFS remembers that a name is missing, until it sees its folder change. Opening a folder makes it look. */
    for (make_folder(output_dir, NULL); (g_get_monotonic_time() - began_us) / 1000 < timeout_ms;) {
        G_GNUC_UNUSED g_autoptr(GDir) refreshed = g_dir_open(output_dir, 0, NULL);
        g_autoptr(json_t) notice = json_read_file(path, NULL);

        if (notice && (!json_equal(notice, tried) || g_get_monotonic_time() - tried_at_us > CALL_AGAIN_US)) {
            int link = follow_notice(notice, launcher);

            if (link >= 0)
                return link;
            json_decref(tried);
            tried = g_steal_pointer(&notice);
            tried_at_us = g_get_monotonic_time();
        }
        /* The longer the wait, the less it asks of the file server. */
        g_usleep(CLAMP((g_get_monotonic_time() - began_us) / 10, NOTICE_POLL_US, CALL_AGAIN_US));
    }
    fail(error, SPIN_ERROR_UNREACHABLE,
         tried ? "rank 0 did not answer within %s, at any address in %s"
               : "rank 0 left no notice within %s at %s; all ranks must see one output_dir, and have one version of "
                 "Spin and the same MASTER_ADDR and MASTER_PORT",
         patience, path);
    return -1;
}
