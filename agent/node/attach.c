#include "agent/node/attach.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/node/agent.h"
#include "agent/node/agent_log.h"
#include "syncset/base/files.h"
#include "syncset/base/login_session.h"
#include "syncset/protocol/protocol.h"
#include "syncset/protocol/wire.h"

enum {
    ATTACH_TIMEOUT_US = 10 * G_USEC_PER_SEC,
    RELAY_BYTES = 128 << 10,
};

static void become_agent(const char *folder, int listener)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (setsid() < 0 || chdir("/") != 0 || fork() != 0)
        _exit(0);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    dup2(null, STDERR_FILENO);
    agent_log_open(folder);
    login_session_leave("spin-agent");
    agent_serve(folder, listener);
    _exit(0);
}

/* The agent inherits the lock, and the kernel frees it when the agent ends in any way. */
static bool start_unless_running(const char *folder, GError **error)
{
    g_autofree char *lock_path = g_build_filename(folder, "lock", NULL);
    g_auto(Fd) lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK || fail_errno(error, "cannot lock %s", lock_path);

    g_auto(Fd) listener = unix_listen(folder, AGENT_SOCKET, error);
    if (listener < 0)
        return false;

    pid_t child = fork();
    if (child == 0)
        become_agent(folder, listener);
    return (child > 0 && waitpid(child, NULL, 0) == child) || fail_errno(error, "cannot start the agent");
}

static void copy_until_closed(int from, int to)
{
    g_autofree char *buffer = g_malloc(RELAY_BYTES);
    ssize_t got;

    while ((got = read(from, buffer, RELAY_BYTES)) > 0 && write_fully(to, buffer, got, "", NULL))
        continue;
}

static void *relay_inward(void *agent)
{
    copy_until_closed(STDIN_FILENO, GPOINTER_TO_INT(agent));
    shutdown(GPOINTER_TO_INT(agent), SHUT_RDWR);
    return NULL;
}

bool agent_attach(const char *folder, GError **error)
{
    int64_t deadline_us = g_get_monotonic_time() + ATTACH_TIMEOUT_US;
    int agent;

    signal(SIGPIPE, SIG_IGN);
    if (g_mkdir_with_parents(folder, 0700) != 0)
        return fail_errno(error, "cannot create the folder %s", folder);
    for (int tries = 0; (agent = unix_connect(folder, AGENT_SOCKET, NULL)) < 0; tries++) {
        if (g_get_monotonic_time() > deadline_us)
            return fail(error, SPIN_ERROR_UNREACHABLE, "an agent holds %s/lock but takes no connections", folder);
        g_usleep(tries ? 10000 : 0);
        if (!start_unless_running(folder, error))
            return false;
    }
    if (!write_fully(STDOUT_FILENO, ATTACHED_LINE, strlen(ATTACHED_LINE), "the connection", error))
        return false;
    g_thread_unref(g_thread_new("relay", relay_inward, GINT_TO_POINTER(agent)));
    copy_until_closed(agent, STDOUT_FILENO);
    return true;
}
