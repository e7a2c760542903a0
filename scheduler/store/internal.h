/* What the files of the store share. */
#pragma once

#include "scheduler/store/database.h"
#include "scheduler/store/store.h"

struct Store {
    Database *database;
    char *controller_id;
    bool has_wal;
    Durability durability; /* The connection is set to this. */
    int64_t needs_vacuum;

    bool is_loading;
    GError *load_failure; /* A job could not be loaded on demand, so the cluster is incomplete. */
};
