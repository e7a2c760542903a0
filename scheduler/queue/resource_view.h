/*
 * What the nodes have to offer, now and later, during one pass over the queue. It is worked out from the live attempts
 * each time: there is no second record to go wrong.
 */
#pragma once

#include "scheduler/core/internal.h"
#include "scheduler/queue/timeline.h"

/* A node's usable GPUs that have the same memory. */
typedef struct {
    int64_t bytes; /* INT64_MAX if it is unknown, so that no job is kept from them */
    uint64_t ids;
} GpuSize;

/* Of a node that takes work. */
typedef struct {
    Node *node;
    Amount capacity;                  /* without the GPUs that others are using */
    GpuSize gpu_sizes[MAX_GPU_SIZES]; /* as in an Amount */
    int n_gpu_sizes;
    uint64_t free_gpus;
    Timeline timeline;
    const Job *holder, *gpu_holder; /* jobs that have ranks here */
    const Job *reserved_for;        /* the first job in the queue that waits for it */
    int64_t reserved_from_ms;
    Amount held; /* for jobs whose start is unknown */

    /* In ranks of the job that was last measured. */
    const Job *measured_for;
    int64_t room, taken;
} NodeAvailability;

/* The offers that one node_selector matches. */
typedef struct {
    GPtrArray *nodes;
    GArray *shortages; /* of Demand: the least that found no room to start at once */
    int blocked_jobs;  /* that were given a reservation */
    const Job *last_blocked;
} Pool;

/* When something that is booked or reserved on an offer ends. */
typedef struct {
    int64_t at_ms;
    NodeAvailability *available;
    const Job *job; /* or NULL */
} Release;

typedef struct {
    Cluster *cluster;
    GHashTable *nodes; /* by the node's name */
    GHashTable *pools; /* by node_selector */
    Pool *everywhere;
    GSequence *releases; /* earliest first */
    GHashTable *indexes; /* by label */
    int64_t work;        /* offers looked at so far */
} ResourceView;

/* What a job asks of the market. */
typedef struct {
    Job *job;
    Pool *pool;
    RankResources each; /* with nothing UNSET; no CPUs with either of the next two */
    bool whole_nodes;   /* `cpus: all` */
    bool cpus_go_with_gpus;
    int64_t ranks_per_core;
    int64_t fewest_a_node, most_a_node;
    RankRange ranks;
    int64_t length_ms; /* the longest that it can hold them, or FOREVER */
} ResourceRequest;

/* resource_view.c */
/* When a live attempt is sure to have freed its resources, or FOREVER. */
int64_t job_gone_by_ms(const Cluster *cluster, const Job *job);
/* With nothing booked. */
ResourceView view_new(const Cluster *cluster);
void view_clear(ResourceView *view);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ResourceView, view_clear)
Pool *view_pool(ResourceView *view, const SyncSet *spec);
NodeAvailability *view_node(const ResourceView *view, const Rank *rank);
void view_book_live_jobs(ResourceView *view);
/* Books a live attempt's ranks until they are sure to be gone. */
void view_book(ResourceView *view, const Job *job);
/* Changes the timelines alone: -1 supposes that the attempt were gone, and 1 takes that back. */
void view_suppose(ResourceView *view, const Job *job, int times);
/* Sets an amount aside for a job that waits. */
void view_reserve(ResourceView *view, NodeAvailability *available, const Job *job, Window window, Amount amount);

/* demand.c */
ResourceRequest request_of(ResourceView *view, Job *job);
/* What the spec states replaces the estimate. */
ResourceRequest request_with_estimate(ResourceView *view, Job *job, RankMemory estimate, int64_t fewest_ranks);
/* For a rank on that offer, without `whole_nodes`. */
int64_t request_millicpus(const ResourceRequest *request, const NodeAvailability *available);
/* How many ranks an offer has room for, out of `left`. */
int64_t request_room(const ResourceRequest *request, const NodeAvailability *available, Amount left);
/* How many ranks the nodes could hold if they were empty, counting no further than `enough`. */
int64_t request_room_if_empty(ResourceView *view, const ResourceRequest *request, int64_t enough);
/* What `ranks` of them take of an offer from that time on. Of the GPUs that are left and will do, the smallest. */
Amount request_claim(const ResourceRequest *request, const NodeAvailability *available, int64_t ranks, int64_t from_ms);
/* The same, but with as many GPUs of every size that will do, since any of them may come free first. */
Amount request_widest_claim(const ResourceRequest *request, const NodeAvailability *available, int64_t ranks);
/* Sets an offer's room for a start at that time, and returns by how much it grew. */
int64_t request_remeasure(ResourceView *view, const ResourceRequest *request, NodeAvailability *available,
                          int64_t from_ms);
/* Sets the room of every offer in its pool, and returns the sum. */
int64_t request_measure(ResourceView *view, const ResourceRequest *request, int64_t from_ms);
/* The same for a start at once. A job that cannot start may get 0 and no rooms, if a lesser one has found no room. */
int64_t request_measure_now(ResourceView *view, const ResourceRequest *request);

/* placement.c: these follow a measurement. */
/* Takes the room of the nodes on which gangs keep failing, unless the job needs them. Returns the room that is left. */
int64_t placement_avoid_failing_nodes(const ResourceRequest *request, int64_t room, int64_t needed);
void placement_start(ResourceView *view, const ResourceRequest *request, int64_t world_size);
/* Sets room aside from that time on. */
void placement_reserve(ResourceView *view, const ResourceRequest *request, int64_t world_size, int64_t from_ms);

/* backfill.c */
/* The earliest time at which the job is sure to fit, with the release that makes it so; or FOREVER. */
Release backfill_find_start(ResourceView *view, const ResourceRequest *request);
/* For a job whose start is unknown: keeps for it all that it could use, wherever that comes free. */
void backfill_hold(ResourceView *view, const ResourceRequest *request);

/* preemption.c */
/* Stops jobs of lower priority if that lets this one start before `start_ms`. Returns whether it stopped any. */
bool preempt_for(ResourceView *view, const ResourceRequest *request, int64_t start_ms);
