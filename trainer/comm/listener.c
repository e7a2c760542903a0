#include "trainer/comm/listener.h"

#include <errno.h>
#include <glib-unix.h>
#include <sys/socket.h>

#include "syncset/base/files.h"
#include "trainer/comm/sockets.h"

/* Past this many, the caller that has waited longest is dropped. If that is a rank, it calls again. */
#define MOST_STRANGERS 128

struct Listener {
    const char *key;
    GArray *ports;      /* It holds a pollfd for each listening socket. */
    GPtrArray *callers; /* These have not greeted yet. The oldest is first. */
    guint most_callers;
};

static void close_port(void *port)
{
    fd_close(&((struct pollfd *)port)->fd);
}

Listener *listener_new(const char *key, int expected)
{
    Listener *listener = NEW(Listener, key, g_array_new(false, false, sizeof(struct pollfd)),
                             g_ptr_array_new_with_free_func((GDestroyNotify)tls_free), expected + MOST_STRANGERS);

    g_array_set_clear_func(listener->ports, close_port);
    return listener;
}

void listener_free(Listener *listener)
{
    g_array_unref(listener->ports);
    g_ptr_array_unref(listener->callers);
    g_free(listener);
}

bool listener_add(Listener *listener, const char *address, int *port, GError **error)
{
    g_auto(Fd) fd = tcp_bind(address, port, error);

    if (fd < 0 || !g_unix_set_fd_nonblocking(fd, true, error))
        return false;
    if (listen(fd, SOMAXCONN) != 0)
        return fail_errno(error, "cannot listen on %s", address);
    g_array_append_vals(listener->ports, &(struct pollfd){g_steal_fd(&fd), POLLIN}, 1);
    return true;
}

/* Any error of `accept` but a lack of resources is about one caller, who is gone. */
static bool take_call(Listener *listener, int port, GError **error)
{
    GPtrArray *callers = listener->callers;
    int fd = accept4(port, NULL, NULL, SOCK_CLOEXEC);
    bool is_exhausted = fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM);

    if (is_exhausted && callers->len == 0)
        return fail_errno(error, "cannot take a call");
    if (is_exhausted || (fd >= 0 && callers->len == listener->most_callers))
        g_ptr_array_remove_index(callers, 0);
    if (fd < 0)
        return true;

    Tls *caller = tls_new(fd, TLS_SERVER, listener->key, error);
    if (caller)
        g_ptr_array_add(callers, caller);
    return caller != NULL;
}

bool listener_poll(Listener *listener, int timeout_ms, Tls **caller, void *greeting, size_t bytes, GError **error)
{
    g_autoptr(GArray) watched = g_array_new(false, false, sizeof(struct pollfd));
    guint callers = listener->callers->len;

    FOR_EACH (Tls, waiting, listener->callers)
        g_array_append_vals(watched, (struct pollfd[]){tls_awaited(waiting)}, 1);
    g_array_append_vals(watched, listener->ports->data, listener->ports->len);

    struct pollfd *events = (struct pollfd *)watched->data;
    poll(events, watched->len, timeout_ms);
    for (guint i = callers; i-- > 0;) {
        if (!events[i].revents)
            continue;

        ssize_t got = tls_read(listener->callers->pdata[i], greeting, bytes);
        if (got == (ssize_t)bytes) {
            *caller = g_ptr_array_steal_index(listener->callers, i);
            return true;
        }
        if (got >= 0 || errno != EAGAIN)
            g_ptr_array_remove_index(listener->callers, i);
    }
    for (guint i = callers; i < watched->len; i++)
        if (events[i].revents && !take_call(listener, events[i].fd, error))
            return false;
    return true;
}
