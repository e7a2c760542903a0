/* All that the controller knows. Only the core writes it; the store and the shell read it. */
#pragma once

#include "syncset/protocol/messages.h"
#include "syncset/protocol/phase.h"
#include "syncset/run/plan.h"

typedef struct {
    int64_t millicpus, memory_bytes;
    uint64_t gpus; /* a bit for each id */
} Resources;

typedef struct {
    const char *name;
    NodeSpec *spec;
    bool implicit; /* this machine, until the first Node is applied */
    bool draining;
    bool leaving; /* to be removed once it is empty */
    Resources found;
    char *gpu_model;          /* or NULL */
    char *address;            /* its own, as the controller reaches it */
    char *controller_address; /* the controller's, as it reaches that */

    /* Not stored. */
    bool connected;
    bool trying;           /* its first connection has not yet succeeded or failed */
    bool silent;           /* past its timeout, or never heard */
    bool outdated;         /* its agent is of another release, and would not know what a new job asks */
    bool is_being_checked; /* so no job may start on its GPUs */
    char *last_error;
    int64_t gpu_memory_bytes[MAX_GPUS]; /* 0 where it is unknown */
    GpuUseReport gpu_use;
    int64_t heard_at_ms;
    int64_t caught_up_at_ms; /* until then, what arrives may have waited in a stalled link */
    GHashTable *stale;       /* keys of gangs on it that no longer count, and are being killed */
    int failure_count;       /* attempts that failed on it, since one last got somewhere */
    int64_t failed_at_ms;
    bool changed;
} Node;

/* What a live attempt waits for. */
typedef enum {
    STAGE_NONE,
    STAGE_OPENING,   /* output_dir: its lock, and the checkpoint to start from */
    STAGE_PREPARING, /* every node to have the files */
    STAGE_RUNNING,
    STAGE_ENDING,  /* every rank to be gone */
    STAGE_CLOSING, /* its files to come home */
} Stage;

/* Why an attempt ends, least grave first. */
typedef enum {
    ENDING_NONE,
    ENDING_MOVED,  /* nobody's fault: it spends no restart */
    ENDING_BROKEN, /* ranks lost each other, and no cause is known yet */
    ENDING_LOST,   /* a node or its agent: it spends no restart */
    ENDING_FAILED,
    ENDING_NOT_RETRYABLE, /* no restart can help */
} Ending;

extern const char *const stage_names[], *const ending_names[];

/* A node's part in an attempt. */
typedef struct {
    char *node;
    GangState state; /* GANG_MISSING: lost */
} Member;

typedef struct {
    Member *member;
    Resources booked;
    int64_t pid;       /* or UNSET */
    int64_t exit_code; /* or UNSET; 128 + a fatal signal */
    bool finished;     /* it ended because its work was done */
    int64_t cpu_ms;

    /* Not stored. */
    bool halted, frozen;
    int64_t halted_step;
    int64_t beats, collectives;
} Rank;

typedef enum {
    WAIT_UNKNOWN,
    WAIT_IN_QUEUE, /* behind the other job */
    WAIT_FOR_ROOM, /* which the other job has */
    WAIT_FOR_STALE_RANKS,
    WAIT_FOR_NODES, /* since those that are Ready could never hold it */
} WaitKind;

/* What the last pass found of a job that it could not start. */
typedef struct {
    WaitKind kind;
    int64_t other_job;   /* an id */
    int64_t room;        /* in its ranks, now */
    int64_t start_by_ms; /* or 0 */
} Wait;

/* Over all of a job's attempts. */
typedef struct {
    int64_t waiting_ms, running_ms;
    int64_t booked_cpu_ms, used_cpu_ms, gpu_ms;
    int64_t peak_memory_bytes;        /* of any one rank */
    int64_t kept_ms, kept_until_step; /* spent on steps that were not lost */
} Usage;

typedef struct {
    int64_t id;
    char *name;
    int64_t created_ms;
    Definition now;
    Definition next; /* an edit that waits for the attempt to end, if it has a spec */
    Phase phase;
    Goal goal;
    int64_t restarts; /* spent since the last new checkpoint */
    int64_t not_before_ms;
    int64_t threads; /* of each rank; fixed, since the engine's bits depend on it */
    int64_t step;
    int64_t checkpoint_step; /* the latest in output_dir, or UNSET */
    char *cause;             /* why the last attempt ended early */
    char *warning;
    bool is_new_work; /* it has not started since it was applied, so `after` holds */
    char *met_after;  /* the names in `after` when it last started, between spaces */
    bool out_of_time; /* why its goal is to be suspended */
    Usage usage;
    int64_t limit_spent_ms;
    int64_t counted_until_ms; /* in those two: when it last began to wait, to run or to rest */

    /* The live attempt, or the last. */
    int64_t attempt;
    Stage stage;
    DesiredState desired;
    Ending ending;
    GPtrArray *members, *ranks;
    char *resume_path;
    int64_t resumed_from_step; /* or UNSET */
    int64_t metrics_bytes;     /* of metrics.jsonl when the attempt began */
    int64_t master_port;
    int64_t culprit, rescuer; /* ranks, or UNSET */
    int64_t hung;             /* a rank to kill without waiting, or UNSET */
    bool preempted;
    int64_t step_us;                /* its pace */
    double loss, tokens_per_second; /* or UNSET */

    /* Not stored. */
    int64_t priority; /* by which it is filed */
    GPtrArray *sweep; /* likewise, or NULL */
    Wait wait;
    int64_t deadline_ms, progress_at_ms;
    int64_t paced_step, paced_at_ms; /* the first step seen in this attempt, or 0 */
    int64_t stepped_at_ms;
    bool changed, redefined;
} Job;

typedef enum {
    COMMAND_OPEN,   /* answer with core_attempt_opened */
    COMMAND_TELL,   /* send `node` the job's want */
    COMMAND_CLOSE,  /* answer with core_attempt_closed */
    COMMAND_FORGET, /* tell `node` to forget the attempt, whose job may be gone */
} CommandKind;

/* Each is safe to repeat, and to drop if its attempt or connection has ended. */
typedef struct {
    CommandKind kind;
    int64_t job, attempt;
    char *node;
} Command;

typedef struct {
    int64_t job, attempt, time_ms;
    const char *type;
    char *message;
} Event;

/* What the core has done since they were last taken: commit the rows first, then carry out the commands. */
typedef struct {
    GPtrArray *jobs, *nodes;                 /* changed */
    GPtrArray *removed_jobs, *removed_nodes; /* owned */
    GPtrArray *events, *commands;
    bool from_user;
} Changes;

typedef struct {
    GPtrArray *nodes; /* by name */
    GHashTable *nodes_by_name;
    GHashTable *jobs_by_id, *jobs_by_name;
    GPtrArray *active;  /* jobs that are Pending or have a live attempt, oldest first */
    GPtrArray *live;    /* the latter alone */
    GPtrArray *queue;   /* the former alone, by priority and then age */
    GHashTable *sweeps; /* the members of each, by its name */
    int64_t last_job_id;

    int64_t now_ms;
    int64_t settled_at_ms;  /* until then, placing waits for nodes on their first try */
    int64_t batch_until_ms; /* and until then, for the rest of an `apply` */
    bool replan;
    /* Where the next pass takes up the back of a queue that is too long for one, or 0. */
    guint queue_cursor;
    bool replan_after_lap;
    Changes *changes;
} Cluster;

Cluster *cluster_new(void);
void cluster_free(Cluster *cluster);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Cluster, cluster_free)

/* These take the spec and the definition. */
Node *cluster_add_node(Cluster *cluster, NodeSpec *spec);
Job *cluster_add_job(Cluster *cluster, int64_t id, Definition definition);
void cluster_remove_node(Cluster *cluster, Node *node);
void cluster_remove_job(Cluster *cluster, Job *job);
/* Keeps the lists right after a change of phase or definition. */
void cluster_file_job(Cluster *cluster, Job *job);

Node *cluster_node(const Cluster *cluster, const char *name);
Job *cluster_job(const Cluster *cluster, const char *name);
Job *cluster_job_by_id(const Cluster *cluster, int64_t id);
/* Its members, oldest first, or NULL. */
GPtrArray *cluster_sweep(const Cluster *cluster, const char *name);
/* The job, if that attempt is its live one. */
Job *cluster_live_job(const Cluster *cluster, int64_t id, int64_t attempt);

Changes *cluster_take_changes(Cluster *cluster);
void changes_free(Changes *changes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Changes, changes_free)

/* What Spin may use on the node. */
Resources node_capacity(const Node *node);
/* Of those: the GPUs that are lost, or that others' programs keep Spin from using. */
uint64_t node_busy_gpus(const Node *node);
/* And those that are neither that nor booked. */
uint64_t node_free_gpus(const Cluster *cluster, const Node *node);
bool node_takes_work(const Node *node);
/* Its value, or NULL. */
const char *node_label(const Node *node, const char *label);
bool node_is_selected(const Node *node, const json_t *selector);

/* The definition that the job has or is about to have. */
const Definition *job_latest_definition(const Job *job);
Member *job_member(const Job *job, const char *node);
/* Adds the next rank, and a member for its node if there is none. */
Rank *job_add_rank(Job *job, const char *node, Resources booked);
bool job_all_ranks_finished(const Job *job);

/* As against a command. */
static inline bool job_is_engine(const Job *job)
{
    return job->now.spec->train;
}
