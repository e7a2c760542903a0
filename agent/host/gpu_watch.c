#include "agent/host/gpu_watch.h"

#include "syncset/base/background.h"

#define POLL_SECONDS 2

typedef struct {
    Gpus *gpus;
    GpuUseReport *use;
    GpuWatchHandlers handlers;
    uint64_t booked_before; /* A rank may end while the driver is being asked. */
    GpuUse found;
} GpuWatch;

/* A process that we cannot see, on a GPU of one of our ranks, is taken to be that rank. */
static GpuUseReport judge(const GpuWatch *watch)
{
    const GpuUse *found = &watch->found;
    uint64_t booked = watch->booked_before | watch->handlers.booked(watch->handlers.data);
    uint64_t shared = found->seen | (found->hidden & ~booked);

    return (GpuUseReport){found->lost, shared & found->busy, shared & ~found->busy};
}

static bool ask_driver(void *data, GError **error)
{
    GpuWatch *watch = data;

    watch->found = gpus_look(watch->gpus);
    return true;
}

static gboolean poll_gpus(void *data);

static void on_answer(void *data, const GError *error)
{
    GpuWatch *watch = data;
    GpuUseReport before = *watch->use;

    *watch->use = judge(watch);
    if (memcmp(&before, watch->use, sizeof before) != 0)
        watch->handlers.changed(watch->handlers.data);
    g_timeout_add_seconds(POLL_SECONDS, poll_gpus, watch);
}

static gboolean poll_gpus(void *data)
{
    GpuWatch *watch = data;

    watch->booked_before = watch->handlers.booked(watch->handlers.data);
    run_in_background(ask_driver, on_answer, watch);
    return G_SOURCE_REMOVE;
}

void gpu_watch_start(Gpus *gpus, GpuUseReport *use, GpuWatchHandlers handlers)
{
    GpuWatch *watch = g_memdup2(&(GpuWatch){gpus, use, handlers, .found = gpus_look(gpus)}, sizeof *watch);

    *use = judge(watch);
    g_timeout_add_seconds(POLL_SECONDS, poll_gpus, watch);
}
