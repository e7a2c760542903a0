/* The collectives of a rank that has no peers. */
#include "trainer/comm/collectives.h"

static void all_reduce(Collectives *collectives, float *values, int64_t count)
{
}

static void keep_whole(Collectives *collectives, const ShardedArray *arrays, int count)
{
}

static void all_reduce_on_host(Collectives *collectives, double *values, int count)
{
}

static CollectivesState wait_for_nothing(Collectives *collectives, int64_t timeout_us, GError **error)
{
    return COLLECTIVES_DONE;
}

static void do_nothing(Collectives *collectives)
{
}

Collectives *collectives_none(void)
{
    static Collectives none = {
        .all_reduce = all_reduce,
        .reduce_scatter = keep_whole,
        .all_gather = keep_whole,
        .all_reduce_on_host = all_reduce_on_host,
        .leave = do_nothing,
        .wait = wait_for_nothing,
        .abandon = do_nothing,
        .close = do_nothing,
    };

    return &none;
}
