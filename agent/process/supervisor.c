#include "agent/process/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/process/meter.h"
#include "agent/process/processes.h"
#include "agent/process/runtimes.h"
#include "syncset/base/files.h"

typedef struct {
    pid_t pid;
    bool is_command;
    _Atomic RankOrder *order;
    int status;             /* It is -1 until the rank has ended. */
    GHashTable *terminated; /* These pids have had their SIGTERM. */
    Meter meter;
} Supervised;

/* Reaps adopted processes too, and returns whether any process is left. */
static bool reap(Supervised *rank)
{
    pid_t reaped;

    for (int status; (reaped = waitpid(-1, &status, WNOHANG)) > 0;)
        if (reaped == rank->pid && rank->status < 0)
            rank->status = status;
    return reaped == 0;
}

static void terminate_group(Supervised *rank)
{
    g_autoptr(GArray) pids = process_descendants(getpid());

    for (guint i = 0; i < pids->len; i++)
        if (getpgid(g_array_index(pids, pid_t, i)) == rank->pid)
            g_hash_table_add(rank->terminated, GINT_TO_POINTER(g_array_index(pids, pid_t, i)));
    killpg(rank->pid, SIGTERM);
}

/* None gets a second SIGTERM, which many programs take as an order not to save. */
static void terminate_orphans(Supervised *rank)
{
    g_autoptr(GArray) pids = process_descendants(getpid());

    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);

        if (process_parent(pid) == getpid() && g_hash_table_add(rank->terminated, GINT_TO_POINTER(pid)))
            kill(pid, SIGTERM);
    }
}

/* Waits for an order, a signal or the next measurement. Returns false if it is time to kill. */
static bool wait_for_event(Supervised *rank, int signals)
{
    struct pollfd inputs[] = {{SUPERVISOR_FD, POLLIN}, {signals, POLLIN}};
    struct signalfd_siginfo received;
    char byte = ORDER_TRAIN;

    poll(inputs, G_N_ELEMENTS(inputs), meter_wait_ms(&rank->meter));
    if (inputs[0].revents && read(SUPERVISOR_FD, &byte, 1) != 1)
        byte = ORDER_KILL;
    if (byte > ORDER_SIGNAL) {
        /* The rank's helpers, such as a data loader's workers, would die of it. */
        if (rank->status < 0)
            kill(rank->pid, byte - ORDER_SIGNAL);
        byte = ORDER_TRAIN;
    }
    if (inputs[1].revents && read(signals, &received, sizeof received) > 0 && received.ssi_signo == SIGTERM)
        byte = MAX(byte, ORDER_STOP);
    if (byte == ORDER_KILL)
        return false;
    if (byte > (char)*rank->order) {
        if (rank->is_command && *rank->order == ORDER_TRAIN)
            terminate_group(rank);
        *rank->order = byte;
    }
    return meter_tick(&rank->meter);
}

static void watch(Supervised *rank, int signals)
{
    bool may_live = true;

    while (may_live && reap(rank) && rank->status < 0)
        may_live = wait_for_event(rank, signals);
    if (rank->status < 0) {
        kill(rank->pid, SIGKILL);
        waitpid(rank->pid, &rank->status, 0);
    } else if (rank->is_command && *rank->order != ORDER_TRAIN) {
        /* A shell script dies of SIGTERM at once, while the program that it started needs the grace period to save. */
        while (may_live && reap(rank)) {
            terminate_orphans(rank);
            may_live = wait_for_event(rank, signals);
        }
    }
    kill_descendants();
}

bool supervise_rank(const char *name, GError **error)
{
    g_auto(GStrv) strings = setup_file_take();
    g_autoptr(json_t) json = json_loads(strings[0] ?: "", 0, NULL);
    g_autoptr(SupervisorSetup) setup = supervisor_setup_decode(json, error);
    sigset_t watched;

    if (!setup)
        return false;
    for (Fd fd = SUPERVISOR_FD; fd <= SETUP_FD; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGTERM);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    signal(SIGPIPE, SIG_IGN);

    /* A rank of the engine reads its orders from memory that it shares with us. */
    _Atomic RankOrder own_order = ORDER_TRAIN, *order = &own_order;
    if (setup->engine)
        order = mmap(NULL, sizeof *order, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    g_autoptr(CommandRank) command = setup->command ? command_rank_new(setup->command, strings + 1) : NULL;
    g_auto(Fd) signals = signalfd(-1, &watched, SFD_CLOEXEC);
    bool ready = order != MAP_FAILED && signals >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    pid_t rank = !ready ? -1 : command ? command_rank_start(command, setup) : engine_rank_start(setup, order);
    if (rank < 0)
        return fail_errno(error, "cannot start %s", name);
    if (command)
        supervisor_send(&(SupervisorReport){SUPERVISOR_STARTED, .started = {rank}});

    g_autoptr(GHashTable) terminated = g_hash_table_new(NULL, NULL);
    Supervised supervised = {rank, command != NULL, order, -1, terminated, meter_start(setup->memory_limit_bytes)};
    watch(&supervised, signals);

    g_autofree char *fault = command && *order == ORDER_TRAIN ? command_rank_fault(command, supervised.status) : NULL;
    if (fault)
        supervisor_send(&(SupervisorReport){SUPERVISOR_FAILED, .failed = {fault}});
    meter_conclude(&supervised.meter);
    supervisor_send(&(SupervisorReport){SUPERVISOR_EXITED, .exited = {supervised.status}});
    return true;
}
