/* The whole cluster in one answer of bounded size, for the dashboard. */
#pragma once

#include "syncset/api/status.h"

typedef struct {
    const char *find;                  /* Text to look for in names, phases and labels (as KEY=VALUE), or NULL. */
    int64_t live, queue, ended, nodes; /* The offset in each list. */
} OverviewQuery;
DECLARE_CODEC(OverviewQuery, overview_query)

typedef struct {
    JobStatus status; /* It lists no ranks. */
    GStrv nodes;
    double since;  /* When it began to wait, to run or to rest. */
    int64_t place; /* Its place in the queue, from 1; or 0. */
} OverviewJob;

typedef struct {
    double cpus;
    int64_t memory_bytes;
    int gpus;
} Booked;

/* A job's part of a node. */
typedef struct {
    char *name;
    int64_t id;
    int ranks;
    Booked booked;
} NodeJob;

typedef struct {
    NodeStatus status; /* It names no jobs. */
    GPtrArray *jobs;   /* The first few, as NodeJobs. */
    int job_count;
    Booked booked;
} OverviewNode;

/* A part of a list of OverviewJobs or OverviewNodes. */
typedef struct {
    GPtrArray *items;
    int64_t offset, size, total;
} OverviewPage;

/* The CPUs and GPUs are those of the nodes that answer. */
typedef struct {
    int nodes, ready;
    double cpus, booked_cpus;
    int gpus, booked_gpus;
} ClusterTotals;

typedef struct {
    json_t *phases; /* The number of jobs under each phase's name. */
    ClusterTotals totals;
    OverviewPage live, queue, ended, nodes;
} Overview;
DECLARE_CODEC(Overview, overview)
