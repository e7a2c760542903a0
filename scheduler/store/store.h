/*
 * The controller's state in SQLite. What a save has returned from survives a crash.
 *
 * A cluster holds only the jobs that are in use. Those at rest stay here, and are loaded when they are looked up. So
 * whoever needs all jobs reads their summaries.
 */
#pragma once

#include "scheduler/core/cluster.h"

typedef struct Store Store;

typedef enum {
    OUTLASTS_CRASH,     /* of ours; and a power cut only once a later save does */
    OUTLASTS_POWER_CUT, /* the save waits for the disk */
} Durability;

/* Creates the database, or brings an older one up to date. One from a later release is refused and left alone. */
Store *store_open(const char *path, GError **error);
/* The same without a controller, writing nothing; without a file, an empty store. NULL unless it is of our format. */
Store *store_peek(const char *path);
void store_close(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_close)

const char *store_controller_id(const Store *store);

/* The store must outlast every lookup of a job in the result. */
Cluster *store_load(Store *store, GError **error);
/* Takes the jobs at rest out of memory. The cluster's changes must have been saved. */
void store_unload(Cluster *cluster);

/* One transaction, or none if no row has changed. */
bool store_save(Store *store, const Changes *changes, Durability durability, GError **error);
/*
 * A deleted row is overwritten at once, but SQLite may have left a copy when it moved the row between pages. This
 * rewrites the file, if any job was deleted since it last did.
 */
bool store_vacuum(Store *store, GError **error);

/* Each of these visits what has been saved. An item lasts only for its call, and a visitor returns false to stop. */

typedef struct {
    int64_t id;
    const char *name, *output_dir;
    const char *sweep; /* It may be NULL, and so may `labels`. */
    json_t *labels;
    Phase phase;
    int64_t changed_ms; /* The job came to its phase then. */
} JobSummary;

typedef bool (*SummaryVisitor)(const JobSummary *job, void *data);
/* Visits the jobs after the one with id `after`, oldest first. */
bool store_read_summaries(Store *store, int64_t after, SummaryVisitor visit, void *data, GError **error);

typedef void (*PlanVisitor)(const Plan *plan, Phase phase, void *data);
/* Visits each different pair of a plan, which may be that of an edit that waits, and its job's phase. */
bool store_read_plans(Store *store, PlanVisitor visit, void *data, GError **error);

typedef bool (*EventVisitor)(int64_t id, const Event *event, void *data);
/* Visits the job's events after the one with id `after`, oldest first. */
bool store_read_events(Store *store, int64_t job, int64_t after, EventVisitor visit, void *data, GError **error);
