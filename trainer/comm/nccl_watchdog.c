#include "trainer/comm/nccl_watchdog.h"

#include <signal.h>

#include "trainer/comm/rendezvous.h"

#define WATCH_US 2000
#define LAUNCH_POLL_US 10
/* By then every rank is known to be there, so a long wait means that NCCL's own connections do not get through. */
#define CONNECT_TIMEOUT_US (INT64_C(300) * G_USEC_PER_SEC)
#define FINISH_TIMEOUT_US (INT64_C(10) * G_USEC_PER_SEC)

typedef enum {
    CONNECTING,
    CONNECTED,
    LEAVING,
    LEFT,
} Stage;

struct NcclWatchdog {
    ProcessGroup group;
    int64_t timeout_us;
    GThread *thread;

    GMutex lock; /* It guards the rest. */
    Communicator *communicator;
    Rendezvous *rendezvous;
    Stage stage;
    int64_t time_left_us; /* This much is left until the deadline, or 0 without one. */
    GError *failure;      /* Once it is set, the communicator is only aborted. */
};

#define LOCKED(watchdog) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&(watchdog)->lock)

static bool connect_ranks(NcclWatchdog *self, GError **error)
{
    Communicator *c = self->communicator;
    Rendezvous *rendezvous = rendezvous_join(&self->group, error);
    CommunicatorId id = {0};

    if (!rendezvous)
        return false;
    g_mutex_lock(&self->lock);
    self->rendezvous = rendezvous;
    g_mutex_unlock(&self->lock);
    if (self->group.rank == 0)
        c->make_id(c, &id);
    if (c->poll(c, error) == COLLECTIVES_FAILED)
        return false;

    g_autoptr(GPtrArray) ids = rendezvous_gather(rendezvous, &id, sizeof id, error);
    if (!ids)
        return false;
    if (g_bytes_get_size(ids->pdata[0]) != sizeof id)
        return fail(error, SPIN_ERROR_INPUT, "rank 0 does not train on a GPU, as this rank does");
    c->connect(c, g_bytes_get_data(ids->pdata[0], NULL), self->group.rank, self->group.world_size);
    self->time_left_us = MIN(self->timeout_us, CONNECT_TIMEOUT_US);
    return true;
}

/* A rank hangs up before it aborts, so what NCCL says after that is only a consequence. */
static CollectivesState poll_communicator(NcclWatchdog *self)
{
    g_autoptr(GError) error = NULL;
    CollectivesState state = self->communicator->poll(self->communicator, &error);

    if (error && (error->code != SPIN_ERROR_UNREACHABLE || rendezvous_is_whole(self->rendezvous, &self->failure))) {
        /* No peer is lost, so this is a cause. */
        if (self->stage == CONNECTING && error->code == SPIN_ERROR_UNREACHABLE)
            error->code = SPIN_ERROR_SYSTEM;
        self->failure = g_steal_pointer(&error);
    }
    return state;
}

static void time_out(NcclWatchdog *self)
{
    if (self->stage == CONNECTING)
        fail(&self->failure, SPIN_ERROR_SYSTEM,
             "NCCL did not connect the ranks in time; see that no firewall stands between the nodes, or choose their "
             "network with NCCL_SOCKET_IFNAME under env");
    else
        fail(&self->failure, SPIN_ERROR_UNREACHABLE, "a collective has not ended in %g s (" NCCL_TIMEOUT_VARIABLE ")",
             (double)self->timeout_us / G_USEC_PER_SEC);
}

/* Returns whether to go on. Time is counted in checks, so a job that was suspended misses no deadline. */
static bool check_health(NcclWatchdog *self)
{
    LOCKED(self);

    if (self->failure || self->stage == LEAVING || !rendezvous_is_whole(self->rendezvous, &self->failure))
        return false;
    if (self->group.must_halt && self->group.must_halt(self->group.context))
        return fail(&self->failure, SPIN_ERROR_UNREACHABLE, "the gang is broken");
    if (poll_communicator(self) == COLLECTIVES_DONE && self->stage == CONNECTING) {
        self->stage = CONNECTED;
        self->time_left_us = 0;
    }
    if (!self->failure && self->time_left_us > 0 && (self->time_left_us -= WATCH_US) <= 0)
        time_out(self);
    return !self->failure;
}

/* All work has run on every rank, so a communicator that does not end cleanly costs nothing. */
static void finish(Communicator *c)
{
    CollectivesState state;

    c->finish(c);
    for (int64_t waited_us = 0; (state = c->poll(c, NULL)) == COLLECTIVES_BUSY && waited_us < FINISH_TIMEOUT_US;
         waited_us += WATCH_US)
        g_usleep(WATCH_US);
    if (state != COLLECTIVES_DONE)
        c->abort(c);
}

static void record_failure(NcclWatchdog *self, GError *cause)
{
    LOCKED(self);

    if (self->failure)
        g_clear_error(&cause);
    else
        self->failure = cause;
    if (self->rendezvous)
        rendezvous_hang_up(self->rendezvous);
}

static void *watch(void *data)
{
    NcclWatchdog *self = data;
    GError *error = NULL;
    sigset_t all;

    /* NCCL starts its threads from here, and they write to sockets whose other end may be gone. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (connect_ranks(self, &error))
        while (check_health(self))
            g_usleep(WATCH_US);
    if (error || nccl_watchdog_state(self, NULL) == COLLECTIVES_FAILED ||
        !rendezvous_barrier(self->rendezvous, &error)) {
        record_failure(self, error);
        self->communicator->abort(self->communicator);
        return NULL;
    }
    finish(self->communicator);

    LOCKED(self);
    self->stage = LEFT;
    return NULL;
}

NcclWatchdog *nccl_watchdog_new(const ProcessGroup *group, Communicator *communicator, int64_t timeout_us)
{
    NcclWatchdog *self = g_new0(NcclWatchdog, 1);

    *self = (NcclWatchdog){*group, timeout_us, .communicator = communicator};
    g_mutex_init(&self->lock);
    self->thread = g_thread_new("nccl-watchdog", watch, self);
    return self;
}

void nccl_watchdog_free(NcclWatchdog *self)
{
    g_thread_join(self->thread);
    self->communicator->close(self->communicator);
    rendezvous_free(self->rendezvous);
    g_mutex_clear(&self->lock);
    g_free(self);
}

bool nccl_watchdog_begin_group(NcclWatchdog *self)
{
    while (nccl_watchdog_state(self, NULL) == COLLECTIVES_BUSY)
        g_usleep(WATCH_US);
    g_mutex_lock(&self->lock);
    if (self->failure) {
        g_mutex_unlock(&self->lock);
        return false;
    }
    self->time_left_us = self->timeout_us;
    self->communicator->begin_group(self->communicator);
    return true;
}

static CollectivesState poll_launch(NcclWatchdog *self)
{
    LOCKED(self);

    return self->failure ? COLLECTIVES_FAILED : poll_communicator(self);
}

/* NCCL puts the group on the stream from a thread of its own; the first also makes connections, with the peers. */
bool nccl_watchdog_end_group(NcclWatchdog *self)
{
    CollectivesState state;

    self->communicator->end_group(self->communicator);
    g_mutex_unlock(&self->lock);
    while ((state = poll_launch(self)) == COLLECTIVES_BUSY)
        g_usleep(LAUNCH_POLL_US);
    return state == COLLECTIVES_DONE;
}

void nccl_watchdog_clear_deadline(NcclWatchdog *self)
{
    LOCKED(self);

    if (self->stage == CONNECTED)
        self->time_left_us = 0;
}

void nccl_watchdog_leave(NcclWatchdog *self)
{
    LOCKED(self);

    if (self->stage == CONNECTED)
        self->stage = LEAVING;
}

void nccl_watchdog_abandon(NcclWatchdog *self)
{
    record_failure(self, g_error_new_literal(SPIN_ERROR, SPIN_ERROR_UNREACHABLE, "the gang is broken"));
}

CollectivesState nccl_watchdog_state(NcclWatchdog *self, GError **error)
{
    LOCKED(self);

    /* A collective that NCCL gives up ends on the stream like any other, perhaps before the next check. */
    if (!self->failure && self->stage == CONNECTED)
        poll_communicator(self);
    if (self->failure) {
        g_propagate_error(error, g_error_copy(self->failure));
        return COLLECTIVES_FAILED;
    }
    return self->stage == CONNECTED || self->stage == LEFT ? COLLECTIVES_DONE : COLLECTIVES_BUSY;
}
