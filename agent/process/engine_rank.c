/* A rank of the built-in engine. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/process/processes.h"
#include "agent/process/runtimes.h"
#include "syncset/protocol/protocol.h"
#include "trainer/loop/train.h"

enum {
    ORDER_POLL_MS = 20
};

static _Atomic RankOrder *shared_order;

static RankOrder current_order(void)
{
    return *shared_order;
}

/*
 * A save ends when the agent has journaled it, and says so with a byte. Other nodes count on that when they drop older
 * saves. A gang that is broken takes no more steps, and so need not wait.
 */
static void send_report(json_t *message)
{
    bool waits = g_strcmp0(json_get_string(message, "type"), "saved") == 0;

    supervisor_send_json(message);
    while (waits && current_order() < ORDER_HALT)
        if (poll(&(struct pollfd){SUPERVISOR_FD, POLLIN}, 1, ORDER_POLL_MS) > 0)
            waits = read(SUPERVISOR_FD, &(char){0}, 1) < 0 && errno == EINTR;
}

static void on_stop_signal(int number)
{
    RankOrder training = ORDER_TRAIN;

    atomic_compare_exchange_strong(shared_order, &training, ORDER_STOP);
}

static int run_engine(const SupervisorSetup *setup, _Atomic RankOrder *order)
{
    static const int exit_codes[] = {[RANK_FINISHED] = 0,
                                     [RANK_STOPPED] = RANK_EXIT_STOPPED,
                                     [RANK_HALTED] = RANK_EXIT_HALTED,
                                     [RANK_FAILED] = RANK_EXIT_FAILED};
    g_autoptr(GError) error = NULL;
    sigset_t none;

    shared_order = order;
    handle_stop_signals(on_stop_signal);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);

    RankSetup rank = rank_setup_of(setup->engine);
    rank.rank = setup->rank;
    rank.verdicts = setup->verdicts;
    rank.report = send_report;
    rank.order = current_order;

    RankEnd end = train_rank(&rank, &error);
    if (end == RANK_FAILED)
        supervisor_send(&(SupervisorReport){SUPERVISOR_FAILED, .failed = {error->message}});
    return g_error_matches(error, SPIN_ERROR, SPIN_ERROR_INPUT) ? RANK_EXIT_NOT_RETRYABLE : exit_codes[end];
}

pid_t engine_rank_start(const SupervisorSetup *setup, _Atomic RankOrder *order)
{
    pid_t supervisor = getpid(), pid = fork();

    if (pid != 0)
        return pid;
    process_become_rank(supervisor, setup->cpus);
    if (dup3(RANK_REPORTS_FD, SUPERVISOR_FD, O_CLOEXEC) < 0)
        _exit(RANK_EXIT_FAILED);
    close(RANK_REPORTS_FD);
    supervisor_send(&(SupervisorReport){SUPERVISOR_STARTED, .started = {getpid()}});

    int code = run_engine(setup, order);
    fflush(NULL);
    _exit(code);
}
