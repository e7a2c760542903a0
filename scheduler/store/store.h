/* The controller's state in SQLite. What a save has returned from survives a crash. */
#pragma once

#include "scheduler/core/cluster.h"

typedef struct Store Store;

typedef enum {
    OUTLASTS_CRASH,     /* of ours; and a power cut only once a later save does */
    OUTLASTS_POWER_CUT, /* the save waits for the disk */
} Durability;

/* Creates the database, or brings an older one up to date. One from a later release is refused and left alone. */
Store *store_open(const char *path, GError **error);
void store_close(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_close)

const char *store_controller_id(const Store *store);
Cluster *store_load(Store *store, GError **error);
/* The same without a controller, writing nothing; without a file, a new cluster. NULL unless it is of our format. */
Cluster *store_peek(const char *path);
/* One transaction, or none if no row has changed. */
bool store_save(Store *store, const Changes *changes, Durability durability, GError **error);

typedef void (*EventVisitor)(int64_t id, const Event *event, void *data);
/* Visits a page of the job's events after the one with id `after`, oldest first. An event lasts only for its call. */
bool store_read_events(Store *store, int64_t job, int64_t after, EventVisitor visit, void *data, GError **error);
