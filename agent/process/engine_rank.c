/* A rank of the built-in engine. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "agent/process/runtimes.h"
#include "syncset/protocol/protocol.h"
#include "trainer/loop/train.h"

static _Atomic RankOrder *shared_order;

static RankOrder current_order(void)
{
    return *shared_order;
}

static void on_stop_signal(int number)
{
    RankOrder training = ORDER_TRAIN;

    atomic_compare_exchange_strong(shared_order, &training, ORDER_STOP);
}

int run_engine_rank(const SupervisorSetup *setup, _Atomic RankOrder *order)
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
    rank.report = supervisor_send_json;
    rank.order = current_order;

    RankEnd end = train_rank(&rank, &error);
    if (end == RANK_FAILED)
        supervisor_send(&(SupervisorReport){SUPERVISOR_FAILED, .failed = {error->message}});
    return g_error_matches(error, SPIN_ERROR, SPIN_ERROR_INPUT) ? RANK_EXIT_NOT_RETRYABLE : exit_codes[end];
}
