#include "agent/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/entry.h"
#include "agent/processes.h"
#include "syncset/files.h"

void keeper_report(json_t *message)
{
    static GMutex writing;
    g_autoptr(json_t) owned = message;
    g_autofree char *text = json_to_line(owned);
    /* The first line end closes whatever a killed rank left half written. */
    g_autofree char *line = g_strconcat("\n", text, "\n", NULL);

    g_mutex_lock(&writing);
    write_fully(KEEPER_FD, line, strlen(line), "", NULL);
    g_mutex_unlock(&writing);
}

static void become_rank(const json_t *setup, _Atomic RankOrder *order, pid_t keeper)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != keeper)
        _exit(1);
    setpgid(0, 0);
    keeper_report(json_pack("{s:s, s:i}", "type", "started", "pid", getpid()));

    int code = json_object_get(setup, "argv") ? run_command_rank(setup) : run_engine_rank(setup, order);
    fflush(NULL);
    _exit(code);
}

/* Reaps adopted processes too. */
static bool has_ended(pid_t rank, int *status)
{
    for (pid_t reaped; (reaped = waitpid(-1, status, WNOHANG)) > 0;)
        if (reaped == rank)
            return true;
    return false;
}

static int watch(pid_t rank, bool is_command, _Atomic RankOrder *order, int signals)
{
    struct pollfd inputs[] = {{KEEPER_FD, POLLIN}, {signals, POLLIN}};
    int status;

    while (!has_ended(rank, &status)) {
        struct signalfd_siginfo received;
        char byte = ORDER_TRAIN;

        if (poll(inputs, G_N_ELEMENTS(inputs), -1) < 0)
            continue;
        if (inputs[0].revents && read(KEEPER_FD, &byte, 1) != 1)
            byte = KEEPER_KILL;
        if (inputs[1].revents && read(signals, &received, sizeof received) > 0 && received.ssi_signo == SIGTERM)
            byte = MAX(byte, ORDER_STOP);

        if (byte == KEEPER_KILL) {
            kill(rank, SIGKILL);
            inputs[0].fd = -1;
        } else if (byte > (char)*order) {
            if (is_command && *order == ORDER_TRAIN)
                killpg(rank, SIGTERM);
            *order = byte;
        }
    }
    return status;
}

bool agent_keep_rank(const char *setup_path, GError **error)
{
    g_autoptr(json_t) setup = json_read_file(setup_path, error);
    _Atomic RankOrder *order = mmap(NULL, sizeof *order, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t keeper = getpid();
    sigset_t watched;

    if (!setup)
        return false;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGTERM);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    signal(SIGPIPE, SIG_IGN);

    g_auto(Fd) signals = signalfd(-1, &watched, SFD_CLOEXEC);
    bool ready = order != MAP_FAILED && signals >= 0 && fcntl(KEEPER_FD, F_SETFD, FD_CLOEXEC) == 0 &&
                 prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    pid_t rank = ready ? fork() : -1;
    if (rank < 0)
        return fail_errno(error, "cannot start a rank");
    if (rank == 0)
        become_rank(setup, order, keeper);
    setpgid(rank, rank);

    int status = watch(rank, json_object_get(setup, "argv"), order, signals);
    kill_descendants();
    keeper_report(json_pack("{s:s, s:i}", "type", "exited", "status", status));
    return true;
}
