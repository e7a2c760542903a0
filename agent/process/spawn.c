#include "agent/process/spawn.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/process/processes.h"
#include "agent/process/self.h"
#include "agent/process/supervisor.h"
#include "syncset/base/open_files.h"

/* A supervisor gets the first few of these, under these numbers. Only the last may be missing. */
static const int fd_numbers[] = {STDOUT_FILENO, STDERR_FILENO, SUPERVISOR_FD, RANK_REPORTS_FD, SETUP_FD, CLAIM_FD};
typedef struct {
    Fd fds[G_N_ELEMENTS(fd_numbers)];
    size_t count;
} Inheritance;

/* A request on this socket is a byte with an Inheritance's descriptors, and the answer is a pid. */
static Fd fork_server = -1;
G_LOCK_DEFINE_STATIC(fork_server);

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof fd_numbers)];
} Attachment;

void supervisor_ends_close(SupervisorEnds *ends)
{
    fd_close(&ends->output);
    fd_close(&ends->socket);
    fd_close(&ends->reports);
    fd_close(&ends->claim);
}

/* The descriptors came in rising order, each above its own number, so none is replaced before it is used. */
static void become_supervisor(const Inheritance *given)
{
    g_autoptr(GError) error = NULL;

    prctl(PR_SET_NAME, "spin-supervisor");
    for (size_t i = 0; i < given->count; i++)
        dup2(given->fds[i], fd_numbers[i]);
    closefrom(fd_numbers[given->count - 1] + 1);
    if (!supervise_rank("a rank", &error))
        fprintf(stderr, "spin-agent: %s\n", error->message);
    _exit(error != NULL);
}

static bool serve_one(Fd agent)
{
    Attachment attachment;
    struct msghdr request = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &attachment,
                             .msg_controllen = sizeof attachment};

    if (recvmsg(agent, &request, 0) <= 0 || !CMSG_FIRSTHDR(&request) || request.msg_flags & MSG_CTRUNC)
        return false;

    Inheritance given = {.count = (attachment.header.cmsg_len - CMSG_LEN(0)) / sizeof(Fd)};
    memcpy(given.fds, CMSG_DATA(&attachment.header), given.count * sizeof(Fd));

    GPid supervisor = (GPid)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (supervisor == 0)
        become_supervisor(&given);
    closefrom(agent + 1);
    return send(agent, &supervisor, sizeof supervisor, MSG_NOSIGNAL) > 0;
}

void fork_server_start(void)
{
    int sockets[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return;
    if (fork() != 0) {
        close(sockets[1]);
        fork_server = sockets[0];
        return;
    }
    prctl(PR_SET_NAME, "spin-forkserver");
    /* It must not hold the agent's lock. Its socket takes the number that each supervisor then replaces. */
    dup2(sockets[1], SUPERVISOR_FD);
    closefrom(SUPERVISOR_FD + 1);
    /* Each supervisor would otherwise read a seed of its own. */
    json_object_seed(0);
    while (serve_one(SUPERVISOR_FD))
        continue;
    _exit(0);
}

/* Returns 0 if the fork server is gone or could not fork. */
static GPid fork_supervisor(const Inheritance *given)
{
    size_t bytes = given->count * sizeof(Fd);
    Attachment attachment = {.bytes = ""};
    struct msghdr request = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &attachment,
                             .msg_controllen = CMSG_SPACE(bytes)};
    GPid supervisor;

    attachment.header =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&attachment.header), given->fds, bytes);
    G_LOCK(fork_server);
    if (TEMP_FAILURE_RETRY(sendmsg(fork_server, &request, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recv(fork_server, &supervisor, sizeof supervisor, 0)) != sizeof supervisor)
        supervisor = 0;
    G_UNLOCK(fork_server);
    return MAX(supervisor, 0);
}

static void prepare_child(void *cpus)
{
    open_files_restore();
    process_pin(cpus);
}

/*
 * The engine's libraries read its variables and CPUs as they load. A command's are set only once it is forked, since
 * its LD_LIBRARY_PATH is not for the supervisor.
 */
static GPid exec_supervisor(const SupervisorSetup *setup, GStrv env, const char *name, const Inheritance *given,
                            GError **error)
{
    bool uses_gpu = setup->engine && setup->engine->spec->resources.gpus > 0;
    g_auto(GStrv) argv = self_command(uses_gpu ? g_environ_getenv(env, "LD_LIBRARY_PATH") : NULL, "rank", name);
    GPid supervisor = 0;

    g_spawn_async_with_pipes_and_fds(NULL, (const char *const *)argv, setup->engine ? (const char *const *)env : NULL,
                                     G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO, prepare_child, setup->cpus,
                                     -1, given->fds[0], given->fds[1], given->fds + 2, fd_numbers + 2, given->count - 2,
                                     &supervisor, NULL, NULL, NULL, error);
    return supervisor;
}

GPid supervisor_spawn(const SupervisorSetup *setup, GStrv env, const char *name, SupervisorEnds ends, GError **error)
{
    if (setup->memory_limit_bytes != UNSET && !g_file_test("/proc/thread-self/children", G_FILE_TEST_EXISTS))
        return fail(error, SPIN_ERROR_SYSTEM,
                    "resources.memory cannot be enforced on a kernel without CONFIG_PROC_CHILDREN");

    g_auto(Fd) file = setup_file_new(setup, setup->command ? env : NULL, error);
    Inheritance given = {{ends.output, ends.output, ends.socket, ends.reports, file, ends.claim},
                         G_N_ELEMENTS(fd_numbers) - (ends.claim < 0)};
    if (file < 0)
        return 0;
    return (setup->command ? fork_supervisor(&given) : 0) ?: exec_supervisor(setup, env, name, &given, error);
}
