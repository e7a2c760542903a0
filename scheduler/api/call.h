/* A request that is being served, and the function that serves each method of syncset/api/requests.h. */
#pragma once

#include "scheduler/housekeeping/housekeeping.h"
#include "syncset/api/requests.h"
#include "syncset/base/background.h"

/* A list's page ends once it has this size. It is fastest while its JSON fits in the processor's cache. */
enum {
    PAGE_BYTES = 64 << 10
};

typedef struct {
    Cluster *cluster;
    Store *store;
    State *state; /* A read-only controller has none of these three. */
    Links *links;
    Housekeeping *housekeeping;

    /* A handler may set these. */
    GByteArray *payload; /* It goes with the reply. */
    bool skips_commit;   /* The reply promises nothing about the cluster, so it need not wait for a commit. */
    int64_t watched;     /* The client is told of every change to the job with this id. */

    /*
     * A handler that must read a user's folder sets these and returns NULL. `work` then gets `task` on a thread, and
     * afterwards the handler is called again. The cluster may have changed by then.
     */
    TaskWork work;
    void *task;
    GDestroyNotify free_task;
} Call;

/* A handler may take members of `params`. Its result is for the caller to free. */
#define DECLARE_HANDLER(name, ...) name##_result *serve_##name(Call *call, name##_params *params, GError **error);
FOR_METHODS(DECLARE_HANDLER)
