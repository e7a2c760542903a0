#include "agent/process/spawn.h"

#include <limits.h>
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

/* A request on this socket is the path of a setup with the SupervisorEnds, and the answer is a pid. */
static Fd fork_server = -1;
G_LOCK_DEFINE_STATIC(fork_server);

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(SupervisorEnds))];
} Attachment;

void supervisor_ends_close(SupervisorEnds *ends)
{
    fd_close(&ends->output);
    fd_close(&ends->socket);
    fd_close(&ends->reports);
}

static void become_supervisor(const char *setup_path, SupervisorEnds ends)
{
    g_autoptr(GError) error = NULL;

    prctl(PR_SET_NAME, "spin-supervisor");
    dup2(ends.output, STDOUT_FILENO);
    dup2(ends.output, STDERR_FILENO);
    dup2(ends.socket, SUPERVISOR_FD);
    dup2(ends.reports, RANK_REPORTS_FD);
    closefrom(RANK_REPORTS_FD + 1);
    if (!supervise_rank(setup_path, &error))
        fprintf(stderr, "spin-agent: %s\n", error->message);
    _exit(error != NULL);
}

static bool serve_one(Fd agent)
{
    char setup_path[PATH_MAX] = "";
    Attachment attachment;
    struct msghdr request = {.msg_iov = &(struct iovec){setup_path, sizeof setup_path - 1},
                             .msg_iovlen = 1,
                             .msg_control = &attachment,
                             .msg_controllen = sizeof attachment};
    SupervisorEnds ends;

    if (recvmsg(agent, &request, 0) <= 0 || !CMSG_FIRSTHDR(&request) || request.msg_flags & MSG_CTRUNC)
        return false;
    memcpy(&ends, CMSG_DATA(&attachment.header), sizeof ends);

    GPid supervisor = (GPid)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (supervisor == 0)
        become_supervisor(setup_path, ends);
    supervisor_ends_close(&ends);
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
    while (serve_one(SUPERVISOR_FD))
        continue;
    _exit(0);
}

/* Returns 0 if the fork server is gone or could not fork. */
static GPid fork_supervisor(const char *setup_path, SupervisorEnds ends)
{
    Attachment attachment = {.bytes = ""};
    struct msghdr request = {.msg_iov = &(struct iovec){(char *)setup_path, strlen(setup_path)},
                             .msg_iovlen = 1,
                             .msg_control = &attachment,
                             .msg_controllen = sizeof attachment};
    GPid supervisor;

    attachment.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(SupervisorEnds)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&attachment.header), &ends, sizeof ends);
    G_LOCK(fork_server);
    if (TEMP_FAILURE_RETRY(sendmsg(fork_server, &request, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recv(fork_server, &supervisor, sizeof supervisor, 0)) != sizeof supervisor)
        supervisor = 0;
    G_UNLOCK(fork_server);
    return MAX(supervisor, 0);
}

/*
 * The engine's libraries read its variables and CPUs as they load. A command's are set only once it is forked, since
 * its LD_LIBRARY_PATH is not for the supervisor.
 */
static GPid exec_supervisor(const SupervisorSetup *setup, const char *setup_path, SupervisorEnds ends, GError **error)
{
    bool uses_gpu = setup->engine && setup->engine->spec->resources.gpus > 0;
    g_auto(GStrv) argv =
        self_command(uses_gpu ? g_environ_getenv(setup->env, "LD_LIBRARY_PATH") : NULL, "rank", setup_path);
    g_auto(GStrv) environment = g_get_environ();
    GPid supervisor = 0;

    for (char **variable = setup->env; setup->engine && *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);

        environment = g_environ_setenv(environment, parts[0], parts[1], true);
    }
    g_spawn_async_with_pipes_and_fds(NULL, (const char *const *)argv, (const char *const *)environment,
                                     G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO, process_pin, setup->cpus,
                                     -1, ends.output, ends.output, (int[]){ends.socket, ends.reports},
                                     (int[]){SUPERVISOR_FD, RANK_REPORTS_FD}, 2, &supervisor, NULL, NULL, NULL, error);
    return supervisor;
}

GPid supervisor_spawn(const SupervisorSetup *setup, const char *setup_path, SupervisorEnds ends, GError **error)
{
    g_autoptr(json_t) json = supervisor_setup_encode(setup);
    g_autofree char *text = json_to_line(json);

    if (setup->memory_limit_bytes != UNSET && !g_file_test("/proc/thread-self/children", G_FILE_TEST_EXISTS))
        return fail(error, SPIN_ERROR_SYSTEM,
                    "resources.memory cannot be enforced on a kernel without CONFIG_PROC_CHILDREN");
    if (!g_file_set_contents_full(setup_path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, error))
        return 0;
    return (setup->command ? fork_supervisor(setup_path, ends) : 0) ?: exec_supervisor(setup, setup_path, ends, error);
}
