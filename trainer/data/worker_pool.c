/* Task k goes to lane k mod n and is fetched from there, which keeps the order without sorting. */
#include "trainer/data/worker_pool.h"

typedef struct {
    const Lanes *owner;
    GThread *thread;
    GAsyncQueue *waiting, *done;
} Lane;

struct Lanes {
    const Tokenizer *tokenizer;
    LaneWork work;
    int64_t given, taken;
    int count;
    Lane lanes[];
};

/* A lane that is given itself as a task ends. */
static void *run_lane(void *data)
{
    Lane *lane = data;
    g_autoptr(Encoder) encoder = encoder_new(lane->owner->tokenizer);

    for (void *task; (task = g_async_queue_pop(lane->waiting)) != lane;) {
        lane->owner->work(task, encoder);
        g_async_queue_push(lane->done, task);
    }
    return NULL;
}

Lanes *lanes_new(const Tokenizer *tokenizer, int threads, LaneWork work)
{
    Lanes *lanes = g_malloc0(sizeof *lanes + threads * sizeof(Lane));

    g_assert(threads > 0);
    lanes->tokenizer = tokenizer;
    lanes->work = work;
    lanes->count = threads;
    return lanes;
}

void lanes_free(Lanes *lanes)
{
    if (!lanes)
        return;
    g_assert(lanes->taken == lanes->given);
    for (Lane *lane = lanes->lanes; lane < lanes->lanes + lanes->count && lane->thread; lane++) {
        g_async_queue_push(lane->waiting, lane);
        g_thread_join(lane->thread);
        g_async_queue_unref(lane->waiting);
        g_async_queue_unref(lane->done);
    }
    g_free(lanes);
}

void lanes_give(Lanes *lanes, void *task)
{
    Lane *lane = &lanes->lanes[lanes->given++ % lanes->count];

    if (!lane->thread) {
        *lane = (Lane){.owner = lanes, .waiting = g_async_queue_new(), .done = g_async_queue_new()};
        lane->thread = g_thread_new("tokenize", run_lane, lane);
    }
    g_async_queue_push(lane->waiting, task);
}

bool lanes_are_full(const Lanes *lanes)
{
    return lanes->given - lanes->taken >= 2 * lanes->count;
}

void *lanes_take(Lanes *lanes)
{
    return lanes->taken < lanes->given ? g_async_queue_pop(lanes->lanes[lanes->taken++ % lanes->count].done) : NULL;
}
