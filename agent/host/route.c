#include "agent/host/route.h"

#include <ifaddrs.h>
#include <netdb.h>

#include "syncset/base/files.h"

static bool same_host(const struct sockaddr *a, const struct sockaddr_storage *b)
{
    char first[NI_MAXHOST], second[NI_MAXHOST];

    return a && a->sa_family == b->ss_family &&
           getnameinfo(a, sizeof *b, first, sizeof first, NULL, 0, NI_NUMERICHOST) == 0 &&
           getnameinfo((const void *)b, sizeof *b, second, sizeof second, NULL, 0, NI_NUMERICHOST) == 0 &&
           g_str_equal(first, second);
}

/* Connecting a UDP socket sends nothing. */
static char *find_interface(const char *address)
{
    struct addrinfo *target, hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
    struct sockaddr_storage own = {0};
    struct ifaddrs *interfaces;
    char *name = NULL;

    if (getaddrinfo(address, "9", &hints, &target) != 0)
        return NULL;

    g_auto(Fd) probe = socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (connect(probe, target->ai_addr, target->ai_addrlen) == 0 &&
        getsockname(probe, (void *)&own, &(socklen_t){sizeof own}) == 0 && getifaddrs(&interfaces) == 0) {
        for (const struct ifaddrs *interface = interfaces; interface && !name; interface = interface->ifa_next)
            if (same_host(interface->ifa_addr, &own))
                name = g_strdup(interface->ifa_name);
        freeifaddrs(interfaces);
    }
    freeaddrinfo(target);
    return name;
}

/* Listing the interfaces is slow on a node with many, and a sweep asks the same for each of its jobs. */
char *interface_towards(const char *address)
{
    static GMutex mutex;
    static char *last_address, *last_name;
    static int64_t stale_at_us;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);

    if (g_strcmp0(address, last_address) != 0 || g_get_monotonic_time() >= stale_at_us) {
        replace_text(&last_address, g_strdup(address));
        replace_text(&last_name, find_interface(address));
        stale_at_us = g_get_monotonic_time() + G_TIME_SPAN_SECOND;
    }
    return g_strdup(last_name);
}

/* Without the "=", NCCL takes it as a prefix, and eth1 as eth10 too. */
char *nccl_interface_towards(const char *address)
{
    g_autofree char *name = interface_towards(address);

    return name ? g_strconcat("=", name, NULL) : NULL;
}

int free_port(GError **error)
{
    g_auto(Fd) probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET};
    socklen_t size = sizeof address;

    if (probe < 0 || bind(probe, (void *)&address, size) != 0 || getsockname(probe, (void *)&address, &size) != 0)
        return fail_errno(error, "cannot find a free port");
    return ntohs(address.sin_port);
}
