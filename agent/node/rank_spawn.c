/* Starting a rank's supervisor, on the CPUs that are to be the rank's. */
#include <fcntl.h>
#include <glib-unix.h>
#include <sys/socket.h>

#include "agent/host/pinning.h"
#include "agent/node/gang.h"
#include "agent/process/fork_server.h"
#include "agent/process/supervisor.h"

/* A node that claims more CPUs than it has cannot give any rank its own. */
static void pin(RankProcess *rank)
{
    const Agent *agent = rank->gang->agent;
    int64_t millicpus = json_get_int(rank_booking(rank), "millicpus");
    uint64_t gpus = json_get_int(rank_booking(rank), "gpus");
    CpuRequest request = {(int)(millicpus / 1000), gpus ? gpus_numa_node(agent->gpus, __builtin_ctzll(gpus)) : -1};
    g_autoptr(GList) gangs = g_hash_table_get_values(agent->gangs);
    cpu_set_t taken = {0}, chosen;

    if (millicpus <= 0 || millicpus % 1000 || !agent->topology ||
        json_get_int(rank->gang->launch, "node_millicpus") > INT64_C(1000) * agent->topology->len)
        return;
    for (GList *item = gangs; item; item = item->next)
        for (int i = 0; i < ((Gang *)item->data)->n_ranks; i++)
            CPU_OR(&taken, &taken, &((Gang *)item->data)->ranks[i].cpus);
    if (cpus_claim(agent->topology, &taken, request, &chosen, &rank->cpu_claim))
        rank->cpus = chosen;
}

void rank_unpin(RankProcess *rank)
{
    CPU_ZERO(&rank->cpus);
    fd_close(&rank->cpu_claim);
}

static void move_to(void *cpus)
{
    sched_setaffinity(0, sizeof(cpu_set_t), cpus);
}

/*
 * The engine's libraries read its variables and CPUs as they load. A command's are set only once it is forked: its
 * LD_LIBRARY_PATH is not for the supervisor.
 */
static bool spawn_supervisor(RankProcess *rank, const json_t *setup, const char *setup_path, Fd output, Fd socket,
                             GError **error)
{
    const Gang *gang = rank->gang;
    json_t *given = gang->spec->train ? json_object_get(setup, "env") : NULL;
    const char *libraries = gang->spec->resources.gpus > 0 ? json_get_string(given, "LD_LIBRARY_PATH") : NULL;
    g_auto(GStrv) argv = agent_command(gang->agent, libraries, "rank", setup_path),
                  environment = agent_environment(given);

    return g_spawn_async_with_pipes_and_fds(
        NULL, (const char *const *)argv, (const char *const *)environment,
        G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO, CPU_COUNT(&rank->cpus) ? move_to : NULL, &rank->cpus,
        -1, output, output, &socket, &(int){SUPERVISOR_FD}, 1, &rank->supervisor, NULL, NULL, NULL, error);
}

static bool start_supervisor(RankProcess *rank, GError **error)
{
    g_autoptr(json_t) setup = rank_setup(rank);
    g_autofree char *setup_path = g_strdup_printf("%s/rank-%d.json", rank->gang->folder, rank->rank);
    g_autofree char *text = json_to_line(setup);
    int sockets[2], pipe_ends[2];

    if (!g_file_set_contents_full(setup_path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, error))
        return false;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        return fail_errno(error, "cannot start rank %d", rank->rank);

    g_auto(Fd) our_socket = sockets[0], its_socket = sockets[1];
    if (!g_unix_open_pipe(pipe_ends, FD_CLOEXEC, error))
        return false;

    g_auto(Fd) our_output = pipe_ends[0], its_output = pipe_ends[1];
    if (!rank->gang->spec->train)
        rank->supervisor =
            fork_server_start_supervisor(rank->gang->agent->fork_server, setup_path, its_output, its_socket);
    if (!rank->supervisor && !spawn_supervisor(rank, setup, setup_path, its_output, its_socket, error))
        return false;
    rank->socket = g_steal_fd(&our_socket);
    rank->output = g_steal_fd(&our_output);
    return true;
}

bool rank_spawn(RankProcess *rank, GError **error)
{
    pin(rank);
    if (start_supervisor(rank, error))
        return true;
    rank_unpin(rank);
    return false;
}
