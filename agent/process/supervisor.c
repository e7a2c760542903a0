#include "agent/process/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/entry.h"
#include "agent/process/meter.h"
#include "agent/process/processes.h"
#include "syncset/base/files.h"

void supervisor_report(json_t *message)
{
    static GMutex writing;
    g_autoptr(json_t) owned = message;
    g_autofree char *text = json_to_line(owned);
    /* The first line end closes whatever a killed rank left half written. */
    g_autofree char *line = g_strconcat("\n", text, "\n", NULL);

    g_mutex_lock(&writing);
    write_fully(SUPERVISOR_FD, line, strlen(line), "", NULL);
    g_mutex_unlock(&writing);
}

/* A CPU that has gone offline since the agent looked costs the pinning, not the job. */
static void move_to(const json_t *cpus)
{
    cpu_set_t set = {0};

    for (size_t i = 0; i < json_array_size(cpus); i++)
        CPU_SET(json_integer_value(json_array_get(cpus, i)), &set);
    if (CPU_COUNT(&set))
        sched_setaffinity(0, sizeof set, &set);
}

static void become_rank(const json_t *setup, _Atomic RankOrder *order, pid_t supervisor)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(1);
    setpgid(0, 0);
    move_to(json_object_get(setup, "cpus"));
    supervisor_report(json_pack("{s:s, s:i}", "type", "started", "pid", getpid()));

    int code = json_object_get(setup, "argv") ? run_command_rank(setup) : run_engine_rank(setup, order);
    fflush(NULL);
    _exit(code);
}

typedef struct {
    pid_t pid;
    bool is_command;
    _Atomic RankOrder *order;
    int status;             /* -1 until it has ended */
    GHashTable *terminated; /* pids that have had their SIGTERM */
    Meter meter;
} Charge;

/* Reaps adopted processes too, and returns whether any process is left. */
static bool reap(Charge *rank)
{
    pid_t reaped;

    for (int status; (reaped = waitpid(-1, &status, WNOHANG)) > 0;)
        if (reaped == rank->pid && rank->status < 0)
            rank->status = status;
    return reaped == 0;
}

static void terminate_group(Charge *rank)
{
    g_autoptr(GArray) pids = process_descendants(getpid());

    for (guint i = 0; i < pids->len; i++)
        if (getpgid(g_array_index(pids, pid_t, i)) == rank->pid)
            g_hash_table_add(rank->terminated, GINT_TO_POINTER(g_array_index(pids, pid_t, i)));
    killpg(rank->pid, SIGTERM);
}

/* None gets a second SIGTERM, which many programs take as an order not to save. */
static void terminate_orphans(Charge *rank)
{
    g_autoptr(GArray) pids = process_descendants(getpid());

    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);

        if (process_parent(pid) == getpid() && g_hash_table_add(rank->terminated, GINT_TO_POINTER(pid)))
            kill(pid, SIGTERM);
    }
}

/* Waits for an order, a signal or the next measurement. Returns false if it is time to kill. */
static bool attend(Charge *rank, int signals)
{
    struct pollfd inputs[] = {{SUPERVISOR_FD, POLLIN}, {signals, POLLIN}};
    struct signalfd_siginfo received;
    char byte = ORDER_TRAIN;

    poll(inputs, G_N_ELEMENTS(inputs), meter_wait_ms(&rank->meter));
    if (inputs[0].revents && read(SUPERVISOR_FD, &byte, 1) != 1)
        byte = SUPERVISOR_KILL;
    if (inputs[1].revents && read(signals, &received, sizeof received) > 0 && received.ssi_signo == SIGTERM)
        byte = MAX(byte, ORDER_STOP);
    if (byte == SUPERVISOR_KILL)
        return false;
    if (byte > (char)*rank->order) {
        if (rank->is_command && *rank->order == ORDER_TRAIN)
            terminate_group(rank);
        *rank->order = byte;
    }
    return meter_tick(&rank->meter);
}

static void watch(Charge *rank, int signals)
{
    bool may_live = true;

    while (may_live && reap(rank) && rank->status < 0)
        may_live = attend(rank, signals);
    if (rank->status < 0) {
        kill(rank->pid, SIGKILL);
        waitpid(rank->pid, &rank->status, 0);
    } else if (rank->is_command && *rank->order != ORDER_TRAIN) {
        /* A shell script dies of SIGTERM at once, while the program that it started needs the grace period to save. */
        while (may_live && reap(rank)) {
            terminate_orphans(rank);
            may_live = attend(rank, signals);
        }
    }
    kill_descendants();
}

bool agent_supervise_rank(const char *setup_path, GError **error)
{
    g_autoptr(json_t) setup = json_read_file(setup_path, error);
    _Atomic RankOrder *order = mmap(NULL, sizeof *order, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t supervisor = getpid();
    sigset_t watched;

    if (!setup)
        return false;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGTERM);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    signal(SIGPIPE, SIG_IGN);

    g_auto(Fd) signals = signalfd(-1, &watched, SFD_CLOEXEC);
    bool ready = order != MAP_FAILED && signals >= 0 && fcntl(SUPERVISOR_FD, F_SETFD, FD_CLOEXEC) == 0 &&
                 prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    pid_t rank = ready ? fork() : -1;
    if (rank < 0)
        return fail_errno(error, "cannot start a rank");
    if (rank == 0)
        become_rank(setup, order, supervisor);
    setpgid(rank, rank);

    g_autoptr(GHashTable) terminated = g_hash_table_new(NULL, NULL);
    Charge charge = {rank,       json_object_get(setup, "argv"),
                     order,      -1,
                     terminated, meter_start(json_get_int(setup, "memory_limit_bytes"))};
    watch(&charge, signals);
    meter_conclude(&charge.meter);
    supervisor_report(json_pack("{s:s, s:i}", "type", "exited", "status", charge.status));
    return true;
}
