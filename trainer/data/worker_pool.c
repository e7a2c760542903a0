/* Task k goes to worker k mod n and is fetched from there, which keeps the order without sorting. */
#include "trainer/data/worker_pool.h"

typedef struct {
    const WorkerPool *owner;
    GThread *thread;
    GAsyncQueue *waiting, *done;
} Worker;

struct WorkerPool {
    const Tokenizer *tokenizer;
    TaskFunction work;
    int64_t given, taken;
    int count;
    Worker workers[];
};

/* A worker that is given itself as a task ends. */
static void *run_worker(void *data)
{
    Worker *worker = data;
    g_autoptr(Encoder) encoder = encoder_new(worker->owner->tokenizer);

    for (void *task; (task = g_async_queue_pop(worker->waiting)) != worker;) {
        worker->owner->work(task, encoder);
        g_async_queue_push(worker->done, task);
    }
    return NULL;
}

WorkerPool *worker_pool_new(const Tokenizer *tokenizer, int threads, TaskFunction work)
{
    WorkerPool *pool = g_malloc0(sizeof *pool + threads * sizeof(Worker));

    g_assert(threads > 0);
    pool->tokenizer = tokenizer;
    pool->work = work;
    pool->count = threads;
    return pool;
}

void worker_pool_free(WorkerPool *pool)
{
    if (!pool)
        return;
    g_assert(pool->taken == pool->given);
    for (Worker *worker = pool->workers; worker < pool->workers + pool->count && worker->thread; worker++) {
        g_async_queue_push(worker->waiting, worker);
        g_thread_join(worker->thread);
        g_async_queue_unref(worker->waiting);
        g_async_queue_unref(worker->done);
    }
    g_free(pool);
}

void worker_pool_submit(WorkerPool *pool, void *task)
{
    Worker *worker = &pool->workers[pool->given++ % pool->count];

    if (!worker->thread) {
        *worker = (Worker){.owner = pool, .waiting = g_async_queue_new(), .done = g_async_queue_new()};
        worker->thread = g_thread_new("tokenize", run_worker, worker);
    }
    g_async_queue_push(worker->waiting, task);
}

bool worker_pool_is_full(const WorkerPool *pool)
{
    return pool->given - pool->taken >= 2 * pool->count;
}

void *worker_pool_next_result(WorkerPool *pool)
{
    return pool->taken < pool->given ? g_async_queue_pop(pool->workers[pool->taken++ % pool->count].done) : NULL;
}
