#include "cmd/spin-train/addresses.h"

#include <gio/gio.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include "trainer/comm/rendezvous.h"

static GInetAddress *address_of(const struct ifaddrs *interface)
{
    const struct sockaddr *address = interface->ifa_addr;

    if (!address || !(interface->ifa_flags & IFF_UP))
        return NULL;
    if (address->sa_family == AF_INET)
        return g_inet_address_new_from_bytes((const void *)&((const struct sockaddr_in *)address)->sin_addr, AF_INET);
    if (address->sa_family == AF_INET6)
        return g_inet_address_new_from_bytes(((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr, AF_INET6);
    return NULL;
}

static int compare_addresses(const void *a, const void *b)
{
    return !g_inet_address_equal((GInetAddress *)a, (GInetAddress *)b);
}

static bool add_interfaces(GPtrArray *addresses, const char *chosen, GError **error)
{
    g_auto(GStrv) names = chosen ? g_strsplit(chosen, ",", -1) : NULL;
    g_autoptr(GResolver) resolver = g_resolver_get_default();
    struct ifaddrs *interfaces;

    if (getifaddrs(&interfaces) != 0)
        return fail_errno(error, "cannot list the network interfaces");

    GList *named =
        chosen ? NULL : g_resolver_lookup_by_name(resolver, g_getenv("MASTER_ADDR") ?: g_get_host_name(), NULL, NULL);
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        g_autoptr(GInetAddress) address = address_of(interface);

        if (address && !g_inet_address_get_is_link_local(address) &&
            (names ? g_strv_contains((const char *const *)names, interface->ifa_name)
                   : !g_inet_address_get_is_loopback(address)))
            g_ptr_array_insert(addresses, g_list_find_custom(named, address, compare_addresses) ? 0 : -1,
                               g_inet_address_to_string(address));
    }
    g_resolver_free_addresses(named);
    freeifaddrs(interfaces);
    return !chosen || addresses->len ||
           fail(error, SPIN_ERROR_INPUT, "GLOO_SOCKET_IFNAME is \"%.80s\", and no such interface has an address",
                chosen);
}

GStrv own_addresses(bool loopback_only, GError **error)
{
    g_autoptr(GPtrArray) addresses = g_ptr_array_new_with_free_func(g_free);
    const char *given = g_getenv("GLOO_SOCKET_IFNAME"), *chosen = given && *given ? given : NULL;

    if (!loopback_only && !add_interfaces(addresses, chosen, error))
        return NULL;
    if (loopback_only || !chosen)
        g_ptr_array_add(addresses, g_strdup(LOOPBACK));
    g_ptr_array_add(addresses, NULL);
    return (GStrv)g_ptr_array_steal(addresses, NULL);
}
