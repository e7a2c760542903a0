/* The collectives of a CPU gang. They queue for a thread of their own, since a blocked one cannot be interrupted. */
#include <signal.h>

#include "trainer/comm/algorithms.h"

typedef struct {
    enum {
        CONNECT,
        ALL_REDUCE,
        ALL_REDUCE_DOUBLES,
        REDUCE_SCATTER,
        ALL_GATHER,
        LEAVE,
    } kind;
    void *values;
    int64_t count;
} Operation;

typedef struct {
    Collectives collectives;
    ProcessGroup group;
    GThread *thread;

    /* Only the thread uses these two. */
    Transport *transport;
    Algorithms *algorithms;

    GMutex lock; /* It guards the rest. */
    GCond changed;
    Rendezvous *rendezvous;
    Operation *ring;
    int depth;
    int64_t queued, finished;
    bool is_leaving;
    GError *failure;
} HostCollectives;

#define LOCKED(self) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&(self)->lock)

static bool connect_ranks(HostCollectives *self, GError **error)
{
    Rendezvous *rendezvous = rendezvous_join(&self->group, error);

    if (!rendezvous)
        return false;
    g_mutex_lock(&self->lock);
    self->rendezvous = rendezvous;
    g_mutex_unlock(&self->lock);
    self->transport = transport_tcp(rendezvous, &self->group, algorithms_buffer_bytes(self->group.world_size), error);
    if (!self->transport || !transport_add_shared_memory(&self->transport, rendezvous_own_address(rendezvous), error))
        return false;
    self->algorithms = algorithms_new(self->transport);
    return true;
}

static bool run(HostCollectives *self, Operation operation, GError **error)
{
    switch (operation.kind) {
    case CONNECT:
        return connect_ranks(self, error);
    case ALL_REDUCE:
        return algorithms_all_reduce(self->algorithms, operation.values, operation.count, error);
    case ALL_REDUCE_DOUBLES:
        return algorithms_all_reduce_doubles(self->algorithms, operation.values, operation.count, error);
    case REDUCE_SCATTER:
        return algorithms_reduce_scatter(self->algorithms, operation.values, operation.count, error);
    case ALL_GATHER:
        return algorithms_all_gather(self->algorithms, operation.values, operation.count, error);
    default:
        /* A peer that is still in its last collective would take a closed connection for a failure. */
        return rendezvous_barrier(self->rendezvous, error);
    }
}

static void *work(void *data)
{
    HostCollectives *self = data;
    sigset_t all;

    /* Signals are for the rank's own thread. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    /* On a busy core it then takes many packets at a time, instead of preempting the kernels for each. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});

    g_mutex_lock(&self->lock);
    for (Operation operation = {CONNECT}; operation.kind != LEAVE && !self->failure;) {
        GError *error = NULL;

        while (self->finished == self->queued)
            g_cond_wait(&self->changed, &self->lock);
        operation = self->ring[self->finished % self->depth];
        g_mutex_unlock(&self->lock);
        bool ok = run(self, operation, &error);
        g_mutex_lock(&self->lock);
        self->finished += ok;
        self->failure = error;
        g_cond_broadcast(&self->changed);
    }
    g_mutex_unlock(&self->lock);
    return NULL;
}

static void enqueue(Collectives *collectives, Operation operation)
{
    HostCollectives *self = (HostCollectives *)collectives;
    LOCKED(self);

    if (self->failure)
        return;
    g_assert(self->queued - self->finished < self->depth);
    self->ring[self->queued++ % self->depth] = operation;
    self->is_leaving = operation.kind == LEAVE;
    g_cond_broadcast(&self->changed);
}

static void host_all_reduce(Collectives *collectives, float *values, int64_t count)
{
    enqueue(collectives, (Operation){ALL_REDUCE, values, count});
}

static void host_reduce_scatter(Collectives *collectives, const ShardedArray *arrays, int count)
{
    enqueue(collectives, (Operation){REDUCE_SCATTER, (void *)arrays, count});
}

static void host_all_gather(Collectives *collectives, const ShardedArray *arrays, int count)
{
    enqueue(collectives, (Operation){ALL_GATHER, (void *)arrays, count});
}

static void host_all_reduce_doubles(Collectives *collectives, double *values, int count)
{
    g_assert(count <= MAX_HOST_VALUES);
    enqueue(collectives, (Operation){ALL_REDUCE_DOUBLES, values, count});
}

static void host_leave(Collectives *collectives)
{
    enqueue(collectives, (Operation){LEAVE});
}

static CollectivesState host_wait(Collectives *collectives, int64_t timeout_us, GError **error)
{
    HostCollectives *self = (HostCollectives *)collectives;
    int64_t deadline_us = g_get_monotonic_time() + timeout_us;
    LOCKED(self);

    while (timeout_us > 0 && !self->failure && self->finished < self->queued)
        if (!g_cond_wait_until(&self->changed, &self->lock, deadline_us))
            break;
    if (self->failure) {
        g_propagate_error(error, g_error_copy(self->failure));
        return COLLECTIVES_FAILED;
    }
    if (self->finished == self->queued)
        return COLLECTIVES_DONE;
    /* The transport sees only the peer that it waits for, which may be alive and waiting for a dead one. */
    if (self->rendezvous && !self->is_leaving && !rendezvous_is_whole(self->rendezvous, error))
        return COLLECTIVES_FAILED;
    return COLLECTIVES_BUSY;
}

static void host_abandon(Collectives *collectives)
{
    HostCollectives *self = (HostCollectives *)collectives;
    LOCKED(self);

    if (self->rendezvous)
        rendezvous_hang_up(self->rendezvous);
}

static void host_close(Collectives *collectives)
{
    HostCollectives *self = (HostCollectives *)collectives;

    g_thread_join(self->thread);
    self->transport->close(self->transport);
    algorithms_free(self->algorithms);
    rendezvous_free(self->rendezvous);
    g_mutex_clear(&self->lock);
    g_cond_clear(&self->changed);
    g_free(self->ring);
    g_free(self);
}

Collectives *collectives_host(const ProcessGroup *group, int depth)
{
    HostCollectives *self = g_new(HostCollectives, 1);

    *self = (HostCollectives){
        .collectives = {host_all_reduce, host_reduce_scatter, host_all_gather, host_all_reduce_doubles, host_leave,
                        host_wait, host_abandon, host_close},
        .group = *group,
        .ring = g_new(Operation, depth + 1),
        .depth = depth + 1,
    };
    g_mutex_init(&self->lock);
    g_cond_init(&self->changed);
    enqueue(&self->collectives, (Operation){CONNECT});
    self->thread = g_thread_new("collectives", work, self);
    return &self->collectives;
}
