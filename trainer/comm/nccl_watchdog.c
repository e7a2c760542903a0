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
    ProcessGroup gang;
    int64_t timeout_us;
    GThread *thread;

    GMutex lock; /* over the rest */
    Communicator *communicator;
    Rendezvous *rendezvous;
    Stage stage;
    int64_t patience_us; /* what is left until the deadline; 0 without one */
    GError *failure;     /* once it is set, the communicator is only aborted */
};

#define LOCKED(watchdog) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&(watchdog)->lock)

static bool introduce(NcclWatchdog *l, GError **error)
{
    Communicator *c = l->communicator;
    Rendezvous *rendezvous = rendezvous_join(&l->gang, error);
    CommunicatorId id = {0};

    if (!rendezvous)
        return false;
    g_mutex_lock(&l->lock);
    l->rendezvous = rendezvous;
    g_mutex_unlock(&l->lock);
    if (l->gang.rank == 0)
        c->make_id(c, &id);
    if (c->poll(c, error) == COLLECTIVES_FAILED)
        return false;

    g_autoptr(GPtrArray) ids = rendezvous_gather(rendezvous, &id, sizeof id, error);
    if (!ids)
        return false;
    if (g_bytes_get_size(ids->pdata[0]) != sizeof id)
        return fail(error, SPIN_ERROR_INPUT, "rank 0 does not train on a GPU, as this rank does");
    c->connect(c, g_bytes_get_data(ids->pdata[0], NULL), l->gang.rank, l->gang.world_size);
    l->patience_us = MIN(l->timeout_us, CONNECT_TIMEOUT_US);
    return true;
}

/* A rank hangs up before it aborts, so what NCCL says after that is only the echo. */
static CollectivesState poll_communicator(NcclWatchdog *l)
{
    g_autoptr(GError) error = NULL;
    CollectivesState state = l->communicator->poll(l->communicator, &error);

    if (error && (error->code != SPIN_ERROR_UNREACHABLE || rendezvous_is_whole(l->rendezvous, &l->failure))) {
        /* No peer is lost, so this is a cause. */
        if (l->stage == CONNECTING && error->code == SPIN_ERROR_UNREACHABLE)
            error->code = SPIN_ERROR_SYSTEM;
        l->failure = g_steal_pointer(&error);
    }
    return state;
}

static void time_out(NcclWatchdog *l)
{
    if (l->stage == CONNECTING)
        fail(&l->failure, SPIN_ERROR_SYSTEM,
             "NCCL did not connect the ranks in time; see that no firewall stands between the nodes, or choose their "
             "network with NCCL_SOCKET_IFNAME under env");
    else
        fail(&l->failure, SPIN_ERROR_UNREACHABLE, "a collective has not ended in %g s (" NCCL_TIMEOUT_VARIABLE ")",
             (double)l->timeout_us / G_USEC_PER_SEC);
}

/* Returns whether to go on. Time is counted in looks, so that a job that was suspended as a whole misses no deadline.
 */
static bool look(NcclWatchdog *l)
{
    LOCKED(l);

    if (l->failure || l->stage == LEAVING || !rendezvous_is_whole(l->rendezvous, &l->failure))
        return false;
    if (l->gang.must_halt && l->gang.must_halt(l->gang.context))
        return fail(&l->failure, SPIN_ERROR_UNREACHABLE, "the gang is broken");
    if (poll_communicator(l) == COLLECTIVES_DONE && l->stage == CONNECTING) {
        l->stage = CONNECTED;
        l->patience_us = 0;
    }
    if (!l->failure && l->patience_us > 0 && (l->patience_us -= WATCH_US) <= 0)
        time_out(l);
    return !l->failure;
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

static bool say_farewell(NcclWatchdog *l, GError **error)
{
    g_autoptr(GPtrArray) farewells = rendezvous_gather(l->rendezvous, "", 0, error);

    return farewells != NULL;
}

static void break_off(NcclWatchdog *l, GError *cause)
{
    LOCKED(l);

    if (l->failure)
        g_clear_error(&cause);
    else
        l->failure = cause;
    if (l->rendezvous)
        rendezvous_hang_up(l->rendezvous);
}

static void *watch(void *data)
{
    NcclWatchdog *l = data;
    GError *error = NULL;
    sigset_t all;

    /* NCCL starts its threads from here, and they write to sockets whose other end may be gone. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (introduce(l, &error))
        while (look(l))
            g_usleep(WATCH_US);
    if (error || nccl_watchdog_state(l, NULL) == COLLECTIVES_FAILED || !say_farewell(l, &error)) {
        break_off(l, error);
        l->communicator->abort(l->communicator);
        return NULL;
    }
    finish(l->communicator);

    LOCKED(l);
    l->stage = LEFT;
    return NULL;
}

NcclWatchdog *nccl_watchdog_new(const ProcessGroup *gang, Communicator *communicator, int64_t timeout_us)
{
    NcclWatchdog *l = g_new0(NcclWatchdog, 1);

    *l = (NcclWatchdog){*gang, timeout_us, .communicator = communicator};
    g_mutex_init(&l->lock);
    l->thread = g_thread_new("lifeline", watch, l);
    return l;
}

void nccl_watchdog_free(NcclWatchdog *l)
{
    g_thread_join(l->thread);
    l->communicator->close(l->communicator);
    rendezvous_free(l->rendezvous);
    g_mutex_clear(&l->lock);
    g_free(l);
}

bool nccl_watchdog_begin_group(NcclWatchdog *l)
{
    while (nccl_watchdog_state(l, NULL) == COLLECTIVES_BUSY)
        g_usleep(WATCH_US);
    g_mutex_lock(&l->lock);
    if (l->failure) {
        g_mutex_unlock(&l->lock);
        return false;
    }
    l->patience_us = l->timeout_us;
    l->communicator->begin_group(l->communicator);
    return true;
}

static CollectivesState poll_launch(NcclWatchdog *l)
{
    LOCKED(l);

    return l->failure ? COLLECTIVES_FAILED : poll_communicator(l);
}

/* NCCL puts the group on the stream from a thread of its own; the first also makes connections, with the peers. */
bool nccl_watchdog_end_group(NcclWatchdog *l)
{
    CollectivesState state;

    l->communicator->end_group(l->communicator);
    g_mutex_unlock(&l->lock);
    while ((state = poll_launch(l)) == COLLECTIVES_BUSY)
        g_usleep(LAUNCH_POLL_US);
    return state == COLLECTIVES_DONE;
}

void nccl_watchdog_rest(NcclWatchdog *l)
{
    LOCKED(l);

    if (l->stage == CONNECTED)
        l->patience_us = 0;
}

void nccl_watchdog_leave(NcclWatchdog *l)
{
    LOCKED(l);

    if (l->stage == CONNECTED)
        l->stage = LEAVING;
}

void nccl_watchdog_abandon(NcclWatchdog *l)
{
    break_off(l, g_error_new_literal(SPIN_ERROR, SPIN_ERROR_UNREACHABLE, "the gang is broken"));
}

CollectivesState nccl_watchdog_state(NcclWatchdog *l, GError **error)
{
    LOCKED(l);

    /* A collective that NCCL gives up ends on the stream like any other, perhaps before the next look. */
    if (!l->failure && l->stage == CONNECTED)
        poll_communicator(l);
    if (l->failure) {
        g_propagate_error(error, g_error_copy(l->failure));
        return COLLECTIVES_FAILED;
    }
    return l->stage == CONNECTED || l->stage == LEFT ? COLLECTIVES_DONE : COLLECTIVES_BUSY;
}
