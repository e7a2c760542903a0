#include "cmd/spin-train/engine.h"

#include <glib-unix.h>

#include "agent/host/route.h"
#include "cmd/cli/exit_codes.h"
#include "syncset/protocol/gpu_names.h"
#include "syncset/spec/spec.h"

/* The engine's callbacks take no context, and its threads may outlast any owner. */
static struct {
    json_t *start;
    SyncSet *spec;
    RankSetup setup;
    _Atomic RankOrder order;
    void (*hear)(json_t *report, void *data);
    void *data;
} engine;

void engine_order(RankOrder order)
{
    engine.order = MAX(engine.order, order);
}

static RankOrder current_order(void)
{
    return engine.order;
}

static gboolean on_signal(void *unused)
{
    engine_order(ORDER_STOP);
    return G_SOURCE_CONTINUE;
}

static gboolean deliver(void *data)
{
    g_autoptr(json_t) report = data;

    engine.hear(report, engine.data);
    return G_SOURCE_REMOVE;
}

static void post(json_t *report)
{
    g_idle_add_full(G_PRIORITY_DEFAULT, deliver, report, NULL);
}

static void *run(void *unused)
{
    g_autoptr(GError) error = NULL;
    RankEnd end = train_rank(&engine.setup, &error);
    bool hopeless = g_error_matches(error, SPIN_ERROR, SPIN_ERROR_INPUT);

    post(json_pack("{s:s, s:i, s:o, s:i}", "type", "ended", "end", end, "error",
                   json_text(error ? error->message : NULL), "exit_code", hopeless ? EXIT_BAD_INPUT : EXIT_JOB_FAILED));
    return NULL;
}

void engine_start(json_t *start, int rank, void (*hear)(json_t *report, void *data), void *data)
{
    g_autofree char *interface = nccl_interface_towards(json_get_string(start, "master_address") ?: "");

    if (interface)
        g_setenv("NCCL_SOCKET_IFNAME", interface, false);
    engine.start = json_incref(start);
    engine.spec = syncset_from_json(json_object_get(start, "spec"));
    engine.hear = hear;
    engine.data = data;
    engine.setup = rank_setup_from_json(start, engine.spec->train);
    engine.setup.rank = rank;
    engine.setup.verdicts = g_build_filename(g_get_user_cache_dir(), "spin", VERDICTS_FOLDER, NULL);
    engine.setup.report = post;
    engine.setup.order = current_order;
    g_unix_signal_add(SIGTERM, on_signal, NULL);
    g_unix_signal_add(SIGINT, on_signal, NULL);
    g_thread_unref(g_thread_new("engine", run, NULL));
}
