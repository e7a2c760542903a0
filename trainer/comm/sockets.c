#include "trainer/comm/sockets.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "syncset/base/files.h"

#define RETRY_US 1000
#define BIND_PATIENCE_US G_USEC_PER_SEC

typedef struct addrinfo Address;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Address, freeaddrinfo)

/* A connection that it accepts inherits the options. */
static int open_socket(const char *host, int port, Address **address, GError **error)
{
    static const Address hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    g_autofree char *service = g_strdup_printf("%d", port);

    if (getaddrinfo(host, service, &hints, address) != 0) {
        fail(error, SPIN_ERROR_INPUT, "\"%s\" is not an IP address", host);
        return -1;
    }

    int fd = socket((*address)->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        fail_errno(error, "cannot open a socket");
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

/* The last attempt's rank 0 may be just letting go of a port that is asked for by number. */
int tcp_bind(const char *host, int *port, GError **error)
{
    int64_t deadline_us = g_get_monotonic_time() + (*port ? BIND_PATIENCE_US : 0);
    g_autoptr(Address) address = NULL;
    g_auto(Fd) fd = open_socket(host, *port, &address, error);

    if (fd < 0)
        return -1;
    while (bind(fd, address->ai_addr, address->ai_addrlen) != 0) {
        if (g_get_monotonic_time() >= deadline_us) {
            fail_errno(error, "cannot listen on %s", host);
            return -1;
        }
        g_usleep(RETRY_US);
    }
    *port = tcp_own_end(fd).port;
    return g_steal_fd(&fd);
}

int tcp_connect(const char *host, int port, int timeout_s, GError **error)
{
    g_autoptr(Address) address = NULL;
    g_auto(Fd) fd = open_socket(host, port, &address, error);

    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){timeout_s}, sizeof(struct timeval));
    if (connect(fd, address->ai_addr, address->ai_addrlen) == 0)
        return g_steal_fd(&fd);
    fail(error, SPIN_ERROR_UNREACHABLE, "cannot connect to %s port %d: %s", host, port, g_strerror(errno));
    return -1;
}

static TcpEnd describe(const struct sockaddr_storage *address)
{
    TcpEnd end = {0};
    char port[NI_MAXSERV] = "";

    getnameinfo((const void *)address, sizeof *address, end.address, sizeof end.address, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    end.port = (int32_t)g_ascii_strtoll(port, NULL, 10);
    return end;
}

TcpEnd tcp_own_end(int socket)
{
    struct sockaddr_storage address = {0};

    getsockname(socket, (void *)&address, &(socklen_t){sizeof address});
    return describe(&address);
}

TcpEnd tcp_other_end(int socket)
{
    struct sockaddr_storage address = {0};

    getpeername(socket, (void *)&address, &(socklen_t){sizeof address});
    return describe(&address);
}

bool tcp_has_hung_up(int socket)
{
    return poll(&(struct pollfd){socket, POLLRDHUP}, 1, 0) > 0;
}
