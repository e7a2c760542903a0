/* A rank of the built-in engine. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "agent/process/supervisor.h"
#include "syncset/protocol/protocol.h"
#include "syncset/spec/spec.h"

static _Atomic RankOrder *shared_order;

static RankOrder current_order(void)
{
    return *shared_order;
}

static void on_terminate(int number)
{
    RankOrder training = ORDER_TRAIN;

    atomic_compare_exchange_strong(shared_order, &training, ORDER_STOP);
}

int run_engine_rank(const json_t *setup, _Atomic RankOrder *order)
{
    static const int exit_codes[] = {[RANK_FINISHED] = 0,
                                     [RANK_STOPPED] = RANK_EXIT_STOPPED,
                                     [RANK_HALTED] = RANK_EXIT_HALTED,
                                     [RANK_FAILED] = RANK_EXIT_FAILED};
    /* Never freed: after a halt, threads that use it may still be blocked on the peers. */
    const SyncSet *spec = syncset_from_json(json_object_get(setup, "spec"));
    g_autoptr(GError) error = NULL;
    sigset_t none;

    shared_order = order;
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_terminate, .sa_flags = SA_RESTART}, NULL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);

    RankSetup rank = rank_setup_from_json(setup, spec->train);
    rank.rank = (int)json_get_int(setup, "rank");
    rank.report = supervisor_report;
    rank.order = current_order;

    RankEnd end = train_rank(&rank, &error);
    if (end == RANK_FAILED)
        supervisor_report(json_pack("{s:s, s:o}", "type", "failed", "error", json_text(error->message)));
    return g_error_matches(error, SPIN_ERROR, SPIN_ERROR_INPUT) ? RANK_EXIT_NOT_RETRYABLE : exit_codes[end];
}
