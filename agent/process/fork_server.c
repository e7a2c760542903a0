#include "agent/process/fork_server.h"

#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/entry.h"
#include "agent/process/supervisor.h"

/* A request is the path of a rank's setup with these; the answer is a pid. */
typedef struct {
    Fd output, socket;
} Ends;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(Ends))];
} Attachment;

static void become_supervisor(const char *setup_path, Ends ends)
{
    g_autoptr(GError) error = NULL;

    prctl(PR_SET_NAME, "spin-keeper");
    dup2(ends.output, STDOUT_FILENO);
    dup2(ends.output, STDERR_FILENO);
    dup2(ends.socket, SUPERVISOR_FD);
    closefrom(SUPERVISOR_FD + 1);
    if (!agent_supervise_rank(setup_path, &error))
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
    Ends ends;

    if (recvmsg(agent, &request, 0) <= 0 || !CMSG_FIRSTHDR(&request) || request.msg_flags & MSG_CTRUNC)
        return false;
    memcpy(&ends, CMSG_DATA(&attachment.header), sizeof ends);

    GPid supervisor = (GPid)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (supervisor == 0)
        become_supervisor(setup_path, ends);
    close(ends.output);
    close(ends.socket);
    return send(agent, &supervisor, sizeof supervisor, MSG_NOSIGNAL) > 0;
}

Fd fork_server_open(void)
{
    int sockets[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return -1;
    if (fork() != 0) {
        close(sockets[1]);
        return sockets[0];
    }
    prctl(PR_SET_NAME, "spin-nursery");
    /* It must not hold the agent's lock. Its socket takes the number that each supervisor then replaces. */
    dup2(sockets[1], SUPERVISOR_FD);
    closefrom(SUPERVISOR_FD + 1);
    while (serve_one(SUPERVISOR_FD))
        continue;
    _exit(0);
}

GPid fork_server_start_supervisor(Fd fork_server, const char *setup_path, Fd output, Fd socket)
{
    Attachment attachment = {.bytes = ""};
    struct msghdr request = {.msg_iov = &(struct iovec){(char *)setup_path, strlen(setup_path)},
                             .msg_iovlen = 1,
                             .msg_control = &attachment,
                             .msg_controllen = sizeof attachment};
    GPid supervisor;

    attachment.header =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(Ends)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&attachment.header), &(Ends){output, socket}, sizeof(Ends));
    if (TEMP_FAILURE_RETRY(sendmsg(fork_server, &request, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recv(fork_server, &supervisor, sizeof supervisor, 0)) != sizeof supervisor)
        return 0;
    return MAX(supervisor, 0);
}
