#include "agent/host/pinning.h"

#include "agent/host/claims.h"

static Cpu read_cpu(const char *root, int id)
{
    g_autofree char *folder = g_strdup_printf("%s/sys/devices/system/cpu/cpu%d", root, id);
    g_autofree char *siblings_path = g_build_filename(folder, "topology/thread_siblings_list", NULL);
    g_autofree char *siblings = NULL;
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    Cpu cpu = {id, id};

    if (g_file_get_contents(siblings_path, &siblings, NULL, NULL))
        cpu.core = (int)CLAMP(g_ascii_strtoll(siblings, NULL, 10), 0, CPU_SETSIZE - 1);
    for (const char *name; listing && (name = g_dir_read_name(listing));)
        if (g_str_has_prefix(name, "node"))
            cpu.domain = (int)CLAMP(g_ascii_strtoll(name + strlen("node"), NULL, 10), 0, CPU_SETSIZE - 1);
    return cpu;
}

GArray *topology_read(const char *root, const cpu_set_t *allowed)
{
    GArray *topology = g_array_new(false, false, sizeof(Cpu));

    for (int id = 0; id < CPU_SETSIZE; id++) {
        if (CPU_ISSET(id, allowed)) {
            Cpu cpu = read_cpu(root, id);

            g_array_append_val(topology, cpu);
        }
    }
    return topology;
}

int pci_numa_node(const char *root, unsigned domain, unsigned bus, unsigned device)
{
    g_autofree char *path =
        g_strdup_printf("%s/sys/bus/pci/devices/%04x:%02x:%02x.0/numa_node", root, domain, bus, device);
    g_autofree char *text = NULL;

    return g_file_get_contents(path, &text, NULL, NULL)
               ? (int)CLAMP(g_ascii_strtoll(text, NULL, 10), -1, CPU_SETSIZE - 1)
               : -1;
}

/* Free CPUs, counted by NUMA node and by core. */
typedef struct {
    int in_domain[CPU_SETSIZE], in_core[CPU_SETSIZE];
} Room;

/* For NUMA nodes, lower is better: the tightest that holds all that is wanted, or else the largest. */
static int domain_cost(int room, int wanted)
{
    return room >= wanted ? room : 3 * CPU_SETSIZE - room;
}

/* For cores, the best is the largest that is used up, or else the one that leaves least over. */
static int core_cost(int room, int wanted)
{
    return room <= wanted ? -room : room;
}

static bool is_better(const Room *room, const Cpu *cpu, const Cpu *best, int wanted)
{
    if (cpu->domain != best->domain)
        return domain_cost(room->in_domain[cpu->domain], wanted) < domain_cost(room->in_domain[best->domain], wanted);
    return core_cost(room->in_core[cpu->core], wanted) < core_cost(room->in_core[best->core], wanted);
}

bool cpus_choose(const GArray *topology, const cpu_set_t *taken, CpuRequest request, cpu_set_t *chosen)
{
    const Cpu *first = (const Cpu *)topology->data, *end = first + topology->len;
    Room room = {0};
    int count = request.count, domain = request.near;

    CPU_ZERO(chosen);
    for (const Cpu *cpu = first; cpu < end; cpu++) {
        room.in_domain[cpu->domain] += !CPU_ISSET(cpu->id, taken);
        room.in_core[cpu->core] += !CPU_ISSET(cpu->id, taken);
    }
    /* A NUMA node that has been begun is used up before the next. */
    while (count > 0) {
        const Cpu *best = NULL;

        domain = domain >= 0 && room.in_domain[domain] ? domain : -1;
        for (const Cpu *cpu = first; cpu < end; cpu++)
            if (room.in_core[cpu->core] && (domain < 0 || cpu->domain == domain) &&
                (!best || is_better(&room, cpu, best, count)))
                best = cpu;
        if (!best)
            return false;
        for (const Cpu *cpu = first; cpu < end && count > 0; cpu++) {
            if (cpu->core == best->core && !CPU_ISSET(cpu->id, taken)) {
                CPU_SET(cpu->id, chosen);
                room.in_domain[cpu->domain]--;
                count--;
            }
        }
        room.in_core[best->core] = 0;
        domain = best->domain;
    }
    return true;
}

/* Adds those that another agent holds to `avoided`, and returns whether there were none. */
static bool lock_all(Fd claim, const cpu_set_t *chosen, cpu_set_t *avoided)
{
    bool all = true;

    for (int id = 0; id < CPU_SETSIZE; id++) {
        if (CPU_ISSET(id, chosen) && !claim_cpu(claim, id)) {
            CPU_SET(id, avoided);
            all = false;
        }
    }
    return all;
}

bool cpus_claim(const GArray *topology, const cpu_set_t *taken, CpuRequest request, cpu_set_t *chosen, Fd *claim)
{
    cpu_set_t avoided = *taken;

    while (cpus_choose(topology, &avoided, request, chosen)) {
        *claim = claim_open(NULL);
        if (lock_all(*claim, chosen, &avoided))
            return true;
        claim_close(claim);
    }
    return cpus_choose(topology, taken, request, chosen);
}
