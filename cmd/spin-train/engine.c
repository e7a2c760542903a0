#include "cmd/spin-train/engine.h"

#include <stdatomic.h>

#include "agent/host/route.h"
#include "syncset/protocol/gpu_names.h"

/* The engine's callbacks take no context, and its threads may outlast any owner. */
static struct {
    EngineSetup *start;
    RankSetup setup;
    _Atomic RankOrder order;
    ReportHandler on_report;
    void *data;
} engine;

void engine_order(RankOrder order)
{
    for (RankOrder last = engine.order; last < order && !atomic_compare_exchange_weak(&engine.order, &last, order);)
        continue;
}

static RankOrder current_order(void)
{
    return engine.order;
}

static void on_signal(int number)
{
    engine_order(ORDER_STOP);
}

static gboolean deliver(void *data)
{
    g_autoptr(json_t) report = data;

    engine.on_report(report, engine.data);
    return G_SOURCE_REMOVE;
}

static void send_to_main_loop(json_t *report)
{
    g_idle_add_full(G_PRIORITY_DEFAULT, deliver, report, NULL);
}

static void *run(void *unused)
{
    g_autoptr(GError) error = NULL;
    ToLeader message = {TO_LEADER_ENDED, .ended.how = train_rank(&engine.setup, &error)};

    message.ended.error = error ? error->message : NULL;
    message.ended.is_bad_input = g_error_matches(error, SPIN_ERROR, SPIN_ERROR_INPUT);
    send_to_main_loop(to_leader_encode(&message));
    return NULL;
}

void engine_start(const EngineSetup *setup, int rank, ReportHandler on_report, void *data)
{
    g_autofree char *interface = nccl_interface_towards(setup->master_address ?: "");

    if (interface)
        g_setenv("NCCL_SOCKET_IFNAME", interface, false);
    engine.start = codec_copy(&engine_setup_codec, setup);
    engine.on_report = on_report;
    engine.data = data;
    engine.setup = rank_setup_of(engine.start);
    engine.setup.rank = rank;
    engine.setup.verdicts = g_build_filename(g_get_user_cache_dir(), "spin", VERDICTS_FOLDER, NULL);
    engine.setup.report = send_to_main_loop;
    engine.setup.order = current_order;
    handle_stop_signals(on_signal);
    g_thread_unref(g_thread_new("engine", run, NULL));
}
