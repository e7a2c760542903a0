/*
 * The real core and store in a made-up world: a model of the controller's shell, of agents and their ranks, of output
 * folders and of users. All chance comes from one seed and all time from `now_ms`, so a seed replays exactly.
 */
#pragma once

#include "scheduler/core/core.h"
#include "scheduler/store/store.h"

enum {
    MOST_MACHINES = 5,
    MOST_JOBS = 4,
    MOST_RANKS = 6,
    LAST_STEP = 60,
    SAVE_STEPS = 5,
};

/* For each step, a bit for each rank whose part of that checkpoint is written. */
typedef struct {
    uint8_t parts[LAST_STEP + 1];
} Saves;

typedef struct {
    Resources booked;
    bool started, alive, ordered, did_its_work;
    bool stuck, frozen, halted, ignores_sigterm, slow_to_die;
    int exit_code;
    int64_t step, beats;
} Process;

/* What really became of an attempt, whatever the controller believes. */
typedef struct {
    int64_t job, attempt;
    bool engine, has_hang_timeout;
    int world_size;
    int64_t last_step, stop_at;
    unsigned machines, ready_machines; /* a bit for each */
    int machine_of[MOST_RANKS];
    Process ranks[MOST_RANKS];
    bool sabotaged; /* it met a fault that may cost a restart */
} Run;

/* A machine's part in a run. */
typedef struct {
    Run *run;
    GangState state;
    DesiredState desired;
    int64_t rescuer, hung;
    bool interrupted, failed, has_news;
    int64_t reported_at_ms;
    Saves saves;
} Gang;

typedef struct {
    int64_t due_ms;
    json_t *json;
    Saves saves;
} Message;

typedef struct {
    int index;
    char name[8];
    Resources offered;
    int64_t timeout_ms;
    GPtrArray *gangs;
    int64_t down_until_ms, cut_until_ms;

    /* Its one connection, which delivers in order or not at all. */
    bool dialled, greeted, linked; /* it is open; the agent has had a hello; the controller has had one */
    bool severed;                  /* its far end is gone, unknown to the controller */
    GQueue to_agent, to_controller;
    int64_t beat_at_ms, heard_at_ms;
} Machine;

typedef enum {
    CHORE_NONE,
    CHORE_OPEN,
    CHORE_COMMIT,
    CHORE_FINISH,
} Chore;

/* The shell's memory of a live attempt. */
typedef struct {
    int64_t job, attempt;
    bool opened, closing, closed, fresh;
    unsigned ended_machines;
    Saves saves;
    Chore chore;
    int64_t chore_step;
} Courier;

/* What a user writes in a spec. */
typedef struct {
    bool engine, has_hang_timeout;
    int min_ranks, max_ranks, ranks_per_node, millicpus, memory_gib, gpus;
    int steps, max_restarts, grace_seconds, seed;
    int priority, time_limit_seconds;
    char rack, after;
} Wish;

/* All that goes with one job's name. */
typedef struct {
    Wish wish;
    json_t *acknowledged; /* the spec that must not be lost, or NULL */
    Courier courier;
    int64_t latest_step; /* in its output folder */
    const Run *opened_by;
    guint64 stored_print; /* of the job when it was last saved */
} Slot;

typedef struct {
    GRand *rand;
    bool tracing, calm;
    int64_t now_ms;
    guint64 digest;    /* of all that the core did */
    GHashTable *tally; /* how often each type of event came; not owned */

    Store *store;
    Cluster *cluster; /* NULL while the controller is dead */
    int64_t away_until_ms;
    double crash_chance;

    Machine machines[MOST_MACHINES];
    int n_machines;
    Slot slots[MOST_JOBS];
    GPtrArray *runs;
} World;

/* NOLINTBEGIN(bugprone-macro-parentheses): a name cannot be in parentheses. */
#define FOR_MACHINES(machine, world) \
    for (Machine *machine = (world)->machines; machine < (world)->machines + (world)->n_machines; machine++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Ends the program, after saying which promise was broken. */
#define require(condition, ...) ((condition) ? (void)0 : broken(__VA_ARGS__))
#define trace(world, ...) ((world)->tracing ? print_trace(world, __VA_ARGS__) : (void)0)

/* world.c */
/* Returns the digest. */
guint64 simulate(guint32 seed, bool tracing, GHashTable *tally);
bool chance(World *world, double probability);
int between(World *world, int least, int most);
guint64 mix(guint64 hash, guint64 value);
G_NORETURN void broken(const char *format, ...) G_GNUC_PRINTF(1, 2);
void print_trace(const World *world, const char *format, ...) G_GNUC_PRINTF(2, 3);
Machine *machine_named(World *world, const char *name);
Slot *slot_of(World *world, const Job *job);
Run *run_find(const World *world, int64_t job, int64_t attempt);

/* network.c */
/* Takes `json`. `saves` may be NULL. */
void network_send(World *world, Machine *machine, GQueue *queue, json_t *json, const Saves *saves);
/* The next one that has arrived, or NULL. */
Message *network_receive(World *world, const Machine *machine, GQueue *queue);
void network_hang_up(Machine *machine);
void message_free(Message *message);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Message, message_free)

/* agent.c */
void agent_tick(World *world, Machine *machine);
/* Its ranks die with it; its gangs' folders stay. */
void agent_kill(Machine *machine);

/* rank.c */
void rank_tick(World *world, Gang *gang, int rank);
void rank_exit(Gang *gang, int rank, int code);

/* shell.c */
void shell_tick(World *world);
bool shell_is_awake(const World *world);
/* Settles and saves. Returns NULL if the controller crashed before it could save. */
Changes *shell_save(World *world);
/* Takes the changes. */
void shell_act(World *world, Changes *changes);
void shell_crash(World *world);
void shell_hang_up(World *world, Machine *machine);

/* courier.c */
Courier *courier_of(World *world, const Job *job);
void courier_open(Courier *courier, const Job *job);
void courier_take_status(World *world, const Machine *machine, const Message *status);
/* Returns whether it told the core anything. */
bool courier_tick(World *world, Slot *slot);

/* users.c */
void user_apply_node(World *world, const Machine *machine);
void user_act(World *world);

/* faults.c */
void fault_strike(World *world);

/* checks.c */
void check_machines(World *world);
void check_cluster(World *world);
/* After a save: every job that differs from its row was in `changes`, and restarts were spent fairly. */
void check_saved(World *world, const Changes *changes);
void check_store_equals_memory(World *world);
/* What has yet to happen once faults have stopped, or NULL. */
const char *unfinished_business(World *world);
