/*
 * Collectives over NCCL, on the device's STREAM_PEERS.
 *
 * NCCL's own sums take an order that follows the wiring of the GPUs, so a job that restarts on other nodes would get
 * other bits. Instead the ranks exchange their shards all-to-all, and each adds its own up in rank order.
 */
#include "syncset/base/units.h"
#include "trainer/comm/nccl_watchdog.h"
#include "trainer/device/device.h"

#define POLL_US 10
#define DEFAULT_TIMEOUT "30m"
#define SUMS_VARIABLE "SPIN_NCCL_SUMS"

typedef struct {
    Collectives collectives;
    int rank, world_size;
    Device *device;
    Streams *streams;
    Communicator *communicator;
    NcclWatchdog *watchdog;
    Mark queued; /* It follows the last call. */
    bool leaving;

    float *inbox;  /* It holds a chunk from each rank, and is NULL if NCCL does the sums. */
    int64_t chunk; /* A chunk has this many elements. */

    /* For `all_reduce_on_host`: every rank's values, on the device and pinned, and where their sums are due. */
    double *all_on_device, *all_on_host, *sums_due;
    int sums_count;
} Nccl;

static size_t inbox_bytes(const Nccl *nccl)
{
    return nccl->chunk * nccl->world_size * sizeof(float);
}

static size_t host_values_bytes(const Nccl *nccl)
{
    return sizeof(double) * MAX_HOST_VALUES * nccl->world_size;
}

/* A rank's shards of some arrays count as one run of elements, which is summed a chunk at a time. */
typedef struct {
    const ShardedArray *arrays;
    int count;
    int64_t first;
} Chunk;

/* Where a chunk meets one array. */
typedef struct {
    float *values;
    int64_t count;
    int64_t place; /* It begins at this element of the chunk. */
} Slice;

static void for_each_slice(Nccl *nccl, Chunk chunk, int owner, int peer, void (*act)(Nccl *, Slice, int peer))
{
    int64_t place = -chunk.first;

    for (int i = 0; i < chunk.count; i++) {
        Shard shard = array_shard(&chunk.arrays[i], owner, nccl->world_size);
        int64_t begin = CLAMP(-place, 0, shard.count), end = CLAMP(nccl->chunk - place, 0, shard.count);

        if (begin < end)
            act(nccl, (Slice){(float *)chunk.arrays[i].data + shard.first + begin, end - begin, place + begin}, peer);
        place += shard.count;
    }
}

static void send_slice(Nccl *nccl, Slice slice, int peer)
{
    nccl->communicator->send(nccl->communicator, slice.values, slice.count, peer);
}

static void receive_slice(Nccl *nccl, Slice slice, int peer)
{
    nccl->communicator->receive(nccl->communicator, nccl->inbox + peer * nccl->chunk + slice.place, slice.count, peer);
}

static void add_slice(Nccl *nccl, Slice slice, int own)
{
    nccl->communicator->add_terms(nccl->communicator, &(Terms){slice.values, nccl->inbox + slice.place, slice.count,
                                                               nccl->chunk, own, nccl->world_size});
}

static void reduce_scatter_in_rank_order(Nccl *nccl, const ShardedArray *arrays, int count)
{
    int64_t longest = 0;

    for (int owner = 0; owner < nccl->world_size; owner++) {
        int64_t length = 0;

        for (int i = 0; i < count; i++)
            length += array_shard(&arrays[i], owner, nccl->world_size).count;
        longest = MAX(longest, length);
    }
    for (Chunk chunk = {arrays, count}; chunk.first < longest; chunk.first += nccl->chunk) {
        if (!nccl_watchdog_begin_group(nccl->watchdog))
            return;
        for (int peer = 0; peer < nccl->world_size; peer++) {
            if (peer == nccl->rank)
                continue;
            for_each_slice(nccl, chunk, peer, peer, send_slice);
            for_each_slice(nccl, chunk, nccl->rank, peer, receive_slice);
        }
        if (nccl_watchdog_end_group(nccl->watchdog))
            for_each_slice(nccl, chunk, nccl->rank, nccl->rank, add_slice);
    }
}

static void reduce_scatter_one(Nccl *nccl, const ShardedArray *array, Shard shard, int owner)
{
    Communicator *c = nccl->communicator;

    if (owner < 0)
        c->reduce_scatter(c, array->data, shard.count);
    else
        c->reduce(c, (float *)array->data + shard.first, shard.count, owner);
}

static void all_gather_one(Nccl *nccl, const ShardedArray *array, Shard shard, int owner)
{
    Communicator *c = nccl->communicator;
    size_t bytes = shard.count * array->element_bytes;

    if (owner < 0)
        c->all_gather(c, array->data, bytes);
    else
        c->broadcast(c, (char *)array->data + shard.first * array->element_bytes, bytes, owner);
}

/* NCCL's calls for all shards at once (with no `owner`) take only equal ones. */
static void for_each_shard(Nccl *nccl, const ShardedArray *arrays, int count,
                           void (*act)(Nccl *, const ShardedArray *, Shard, int owner))
{
    if (!nccl_watchdog_begin_group(nccl->watchdog))
        return;
    for (const ShardedArray *array = arrays; array < arrays + count; array++) {
        bool is_even = array->elements % ((array->block ?: 1) * nccl->world_size) == 0;

        for (int owner = 0; owner < (is_even ? 1 : nccl->world_size); owner++) {
            Shard shard = array_shard(array, owner, nccl->world_size);

            if (shard.count > 0)
                act(nccl, array, shard, is_even ? -1 : owner);
        }
    }
    nccl_watchdog_end_group(nccl->watchdog);
}

static Nccl *begin_call(Collectives *collectives)
{
    Nccl *nccl = (Nccl *)collectives;

    stream_follow(nccl->streams, STREAM_PEERS, STREAM_COMPUTE);
    return nccl;
}

static void end_call(Nccl *nccl)
{
    nccl->queued = nccl->streams->mark(nccl->streams, STREAM_PEERS);
}

static void nccl_all_reduce(Collectives *collectives, float *values, int64_t count)
{
    Nccl *nccl = begin_call(collectives);
    int64_t even = count - count % nccl->world_size;
    ShardedArray parts[] = {{values, even, sizeof(float)}, {values + even, count - even, sizeof(float)}};

    if (nccl->inbox) {
        reduce_scatter_in_rank_order(nccl, parts, G_N_ELEMENTS(parts));
        for_each_shard(nccl, parts, G_N_ELEMENTS(parts), all_gather_one);
    } else if (nccl_watchdog_begin_group(nccl->watchdog)) {
        nccl->communicator->all_reduce(nccl->communicator, values, count);
        nccl_watchdog_end_group(nccl->watchdog);
    }
    end_call(nccl);
}

static void nccl_reduce_scatter(Collectives *collectives, const ShardedArray *arrays, int count)
{
    Nccl *nccl = begin_call(collectives);

    if (nccl->inbox)
        reduce_scatter_in_rank_order(nccl, arrays, count);
    else
        for_each_shard(nccl, arrays, count, reduce_scatter_one);
    end_call(nccl);
}

static void nccl_all_gather(Collectives *collectives, const ShardedArray *arrays, int count)
{
    Nccl *nccl = begin_call(collectives);

    for_each_shard(nccl, arrays, count, all_gather_one);
    end_call(nccl);
}

static void nccl_all_reduce_on_host(Collectives *collectives, double *values, int count)
{
    Nccl *nccl = (Nccl *)collectives;
    Streams *streams = nccl->streams;
    size_t bytes = count * sizeof(double), own = (size_t)nccl->rank * count;

    g_assert(count <= MAX_HOST_VALUES && !nccl->sums_due);
    nccl->sums_due = values;
    nccl->sums_count = count;
    memcpy(nccl->all_on_host + own, values, bytes);
    streams->copy(streams, STREAM_PEERS, nccl->all_on_device + own, nccl->all_on_host + own, bytes);
    for_each_shard(nccl, &(ShardedArray){nccl->all_on_device, nccl->world_size, bytes}, 1, all_gather_one);
    streams->copy(streams, STREAM_PEERS, nccl->all_on_host, nccl->all_on_device, bytes * nccl->world_size);
    end_call(nccl);
}

static void deliver_sums(Nccl *nccl)
{
    double *sums = g_steal_pointer(&nccl->sums_due);

    memset(sums, 0, nccl->sums_count * sizeof(double));
    for (int i = 0; i < nccl->world_size * nccl->sums_count; i++)
        sums[i % nccl->sums_count] += nccl->all_on_host[i];
}

static void nccl_leave(Collectives *collectives)
{
    ((Nccl *)collectives)->leaving = true;
}

/* An aborted collective reaches its mark too, so the watchdog has the last word. */
static CollectivesState poll_state(Nccl *nccl, GError **error)
{
    bool has_run = nccl->streams->is_reached(nccl->streams, nccl->queued);
    CollectivesState state = nccl_watchdog_state(nccl->watchdog, error);

    if (state != COLLECTIVES_DONE || !has_run)
        return state == COLLECTIVES_FAILED ? state : COLLECTIVES_BUSY;
    if (nccl->sums_due && !nccl->device->check(nccl->device, error))
        return COLLECTIVES_FAILED;
    if (nccl->sums_due)
        deliver_sums(nccl);
    nccl_watchdog_clear_deadline(nccl->watchdog);
    if (!nccl->leaving)
        return COLLECTIVES_DONE;
    nccl_watchdog_leave(nccl->watchdog);
    return nccl_watchdog_state(nccl->watchdog, error);
}

static CollectivesState nccl_wait(Collectives *collectives, int64_t timeout_us, GError **error)
{
    Nccl *nccl = (Nccl *)collectives;
    int64_t deadline_us = g_get_monotonic_time() + timeout_us;
    CollectivesState state;

    while ((state = poll_state(nccl, error)) == COLLECTIVES_BUSY && g_get_monotonic_time() < deadline_us)
        g_usleep(POLL_US);
    return state;
}

static void nccl_abandon(Collectives *collectives)
{
    nccl_watchdog_abandon(((Nccl *)collectives)->watchdog);
}

static void nccl_close(Collectives *collectives)
{
    Nccl *nccl = (Nccl *)collectives;

    if (nccl->watchdog)
        nccl_watchdog_free(nccl->watchdog);
    else
        nccl->communicator->close(nccl->communicator);
    if (nccl->inbox)
        nccl->device->release(nccl->device, nccl->inbox, inbox_bytes(nccl));
    if (nccl->all_on_device)
        nccl->device->release(nccl->device, nccl->all_on_device, host_values_bytes(nccl));
    if (nccl->all_on_host)
        nccl->streams->release_pinned(nccl->streams, nccl->all_on_host);
    g_free(nccl);
}

static bool set_up(Nccl *nccl, const ProcessGroup *group, GError **error)
{
    const char *timeout = g_getenv(NCCL_TIMEOUT_VARIABLE) ?: DEFAULT_TIMEOUT,
               *sums = g_getenv(SUMS_VARIABLE) ?: "ordered";
    Device *device = nccl->device;
    int64_t timeout_ms;

    if (!parse_duration(timeout, &timeout_ms) || timeout_ms <= 0)
        return fail(error, SPIN_ERROR_INPUT, NCCL_TIMEOUT_VARIABLE " is \"%.40s\", not a time such as 90s or 1h",
                    timeout);
    if (!g_str_equal(sums, "ordered") && !g_str_equal(sums, "native"))
        return fail(error, SPIN_ERROR_INPUT, SUMS_VARIABLE " is \"%.40s\", not ordered or native", sums);
    if (g_str_equal(sums, "ordered") && !(nccl->inbox = device->allocate(device, inbox_bytes(nccl), error)))
        return false;
    nccl->all_on_device = device->allocate(device, host_values_bytes(nccl), error);
    if (nccl->all_on_device)
        nccl->all_on_host = nccl->streams->allocate_pinned(nccl->streams, host_values_bytes(nccl), error);
    if (!nccl->all_on_host)
        return false;
    nccl->watchdog = nccl_watchdog_new(group, nccl->communicator, MIN(timeout_ms, INT64_MAX / 1000) * 1000);
    return true;
}

Collectives *collectives_nccl(const ProcessGroup *group, Device *device, Communicator *communicator,
                              int64_t inbox_elements, GError **error)
{
    Nccl *nccl = g_new(Nccl, 1);

    *nccl = (Nccl){{nccl_all_reduce, nccl_reduce_scatter, nccl_all_gather, nccl_all_reduce_on_host, nccl_leave,
                    nccl_wait, nccl_abandon, nccl_close, .is_on_stream = true},
                   group->rank,
                   group->world_size,
                   device,
                   device->streams,
                   communicator,
                   .chunk = round_up(MAX(inbox_elements / group->world_size, 1), MATRIX_ALIGNMENT / sizeof(float))};
    if (set_up(nccl, group, error))
        return &nccl->collectives;
    nccl_close(&nccl->collectives);
    return NULL;
}
