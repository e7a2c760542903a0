/* Collectives over Gloo. They run on a thread of their own, because one that is blocked cannot be interrupted. */
#include <signal.h>

#include "trainer/comm/shared_memory.h"

/* Elements summed at a time, among all ranks: enough to hide the round trips, few enough to stay in cache. */
#define PIECE_ELEMENTS (1 << 21)
/* Partial sums stay in the first cache. */
#define ADDED_AT_ONCE 2048

typedef struct Gloo Gloo;

typedef struct Job {
    bool (*run)(Gloo *gloo, const struct Job *job, GError **error);
    void *values;
    int64_t count;
    bool (*run_piece)(Gloo *gloo, const struct Job *job, size_t at, GError **error);
} Job;

struct Gloo {
    Collectives collectives;
    ProcessGroup gang;
    GThread *thread;

    /* The thread's own. */
    Mesh *mesh;
    Post *post;
    Parcel *outgoing, *incoming; /* by rank */
    void *inbox;                 /* a shard from each rank */
    int64_t shard_capacity;

    GMutex lock; /* over the rest */
    GCond changed;
    Rendezvous *rendezvous;
    Job *jobs; /* a ring */
    int depth;
    int64_t queued, finished;
    bool leaving;
    GError *failure;
};

static bool run_connect(Gloo *gloo, const Job *job, GError **error)
{
    Rendezvous *rendezvous = rendezvous_join(&gloo->gang, error);

    if (!rendezvous)
        return false;
    g_mutex_lock(&gloo->lock);
    gloo->rendezvous = rendezvous;
    g_mutex_unlock(&gloo->lock);
    gloo->mesh = mesh_connect(rendezvous, gloo->gang.rank, gloo->gang.world_size, error);
    return gloo->mesh && post_connect(gloo->post, gloo->mesh, rendezvous_own_address(rendezvous), error);
}

/* `sums` may be either of the others. */
static void add_floats(float *sums, const float *a, const float *b, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sums[i] = a[i] + b[i];
}

/* Turns this rank's terms into the sums, in rank order. The peers' are at byte `at` of the parcels that have come. */
static void add_terms(const Gloo *gloo, float *own, size_t at, int64_t count)
{
    int ranks = gloo->gang.world_size;
    float partial[ADDED_AT_ONCE];

    for (int64_t first = 0; first < count; first += ADDED_AT_ONCE) {
        int64_t length = MIN(ADDED_AT_ONCE, count - first);
        const float *so_far = NULL;

        for (int rank = 0; rank < ranks; rank++) {
            const float *terms =
                (rank == gloo->gang.rank ? own : (float *)((char *)gloo->incoming[rank].data + at)) + first;
            float *sums = rank == ranks - 1 ? own + first : partial;

            if (so_far)
                add_floats(sums, so_far, terms, length);
            so_far = so_far ? sums : terms;
        }
    }
}

static Parcel in_inbox(const Gloo *gloo, int rank, size_t bytes)
{
    return (Parcel){(float *)gloo->inbox + rank * gloo->shard_capacity, bytes};
}

static Parcel shard_parcel(const Gloo *gloo, float *values, int64_t count, int rank)
{
    Shard shard = shard_of(count, rank, gloo->gang.world_size);

    return (Parcel){values + shard.first, shard.count * sizeof(float)};
}

/* Each rank collects and sums one shard, then hands it to all. */
static bool sum_piece(Gloo *gloo, float *values, int64_t count, GError **error)
{
    int ranks = gloo->gang.world_size;
    Parcel own = shard_parcel(gloo, values, count, gloo->gang.rank);

    for (int rank = 0; rank < ranks; rank++) {
        gloo->outgoing[rank] = shard_parcel(gloo, values, count, rank);
        gloo->incoming[rank] = in_inbox(gloo, rank, own.bytes);
    }
    if (!post_exchange(gloo->post, gloo->outgoing, gloo->incoming, error))
        return false;
    add_terms(gloo, own.data, 0, (int64_t)(own.bytes / sizeof(float)));

    for (int rank = 0; rank < ranks; rank++) {
        gloo->outgoing[rank] = own;
        gloo->incoming[rank] = shard_parcel(gloo, values, count, rank);
    }
    if (!post_exchange(gloo->post, gloo->outgoing, gloo->incoming, error))
        return false;
    for (int rank = 0; rank < ranks; rank++) {
        Parcel shard = shard_parcel(gloo, values, count, rank);

        if (gloo->incoming[rank].data != shard.data)
            memcpy(shard.data, gloo->incoming[rank].data, shard.bytes);
    }
    return true;
}

static bool run_sum(Gloo *gloo, const Job *job, GError **error)
{
    int64_t piece = gloo->shard_capacity * gloo->gang.world_size;

    for (int64_t at = 0; at < job->count; at += piece)
        if (!sum_piece(gloo, (float *)job->values + at, MIN(piece, job->count - at), error))
            return false;
    return true;
}

typedef enum {
    MEASURE,
    PACK,
    UNPACK,
    ADD_TERMS,
} Packing;

/*
 * A rank's shards of a job's arrays travel end to end, so that small weights cost no messages of their own. This copies
 * the piece of them that starts at byte `at` to or from `box`, or adds the peers' terms to it, and returns its length.
 */
static size_t move_piece(const Gloo *gloo, const Job *job, int rank, size_t at, char *box, Packing packing)
{
    const ShardedArray *arrays = job->values;
    size_t room = gloo->shard_capacity * sizeof(float), moved = 0;

    for (int64_t i = 0; i < job->count; i++) {
        Shard shard = shard_of(arrays[i].elements, rank, gloo->gang.world_size);
        size_t whole = shard.count * arrays[i].element_bytes, skipped = MIN(at, whole);
        size_t bytes = MIN(whole - skipped, room - moved);
        char *data = (char *)arrays[i].data + shard.first * arrays[i].element_bytes + skipped;

        if (packing == PACK)
            memcpy(box + moved, data, bytes);
        else if (packing == UNPACK)
            memcpy(data, box + moved, bytes);
        else if (packing == ADD_TERMS)
            add_terms(gloo, (float *)data, moved, (int64_t)(bytes / sizeof(float)));
        at -= skipped;
        moved += bytes;
    }
    return moved;
}

static Parcel pack(const Gloo *gloo, const Job *job, int rank, size_t at)
{
    void *box = post_outbox(gloo->post, rank);

    return (Parcel){box, move_piece(gloo, job, rank, at, box, PACK)};
}

static bool reduce_scatter_at(Gloo *gloo, const Job *job, size_t at, GError **error)
{
    int own = gloo->gang.rank;
    size_t bytes = move_piece(gloo, job, own, at, NULL, MEASURE);

    for (int rank = 0; rank < gloo->gang.world_size; rank++) {
        gloo->outgoing[rank] = rank == own ? (Parcel){0} : pack(gloo, job, rank, at);
        gloo->incoming[rank] = in_inbox(gloo, rank, bytes);
    }
    if (!post_exchange(gloo->post, gloo->outgoing, gloo->incoming, error))
        return false;
    move_piece(gloo, job, own, at, NULL, ADD_TERMS);
    return true;
}

static bool gather_at(Gloo *gloo, const Job *job, size_t at, GError **error)
{
    int own = gloo->gang.rank, ranks = gloo->gang.world_size;
    Parcel piece = pack(gloo, job, own, at);

    for (int rank = 0; rank < ranks; rank++) {
        gloo->outgoing[rank] = piece;
        gloo->incoming[rank] = in_inbox(gloo, rank, move_piece(gloo, job, rank, at, NULL, MEASURE));
    }
    if (!post_exchange(gloo->post, gloo->outgoing, gloo->incoming, error))
        return false;
    for (int rank = 0; rank < ranks; rank++)
        if (rank != own)
            move_piece(gloo, job, rank, at, gloo->incoming[rank].data, UNPACK);
    return true;
}

static bool has_piece_at(const Gloo *gloo, const Job *job, size_t at)
{
    for (int rank = 0; rank < gloo->gang.world_size; rank++)
        if (move_piece(gloo, job, rank, at, NULL, MEASURE) > 0)
            return true;
    return false;
}

static bool run_in_pieces(Gloo *gloo, const Job *job, GError **error)
{
    for (size_t at = 0; has_piece_at(gloo, job, at); at += gloo->shard_capacity * sizeof(float))
        if (!job->run_piece(gloo, job, at, error))
            return false;
    return true;
}

static bool run_all_reduce_on_host(Gloo *gloo, const Job *job, GError **error)
{
    double *values = job->values, *all = gloo->inbox;
    size_t bytes = job->count * sizeof(double);

    for (int rank = 0; rank < gloo->gang.world_size; rank++) {
        gloo->outgoing[rank] = (Parcel){values, bytes};
        gloo->incoming[rank] = (Parcel){all + rank * job->count, bytes};
    }
    memcpy(all + gloo->gang.rank * job->count, values, bytes);
    if (!mesh_exchange(gloo->mesh, gloo->outgoing, gloo->incoming, error))
        return false;
    memset(values, 0, bytes);
    for (int64_t i = 0; i < gloo->gang.world_size * job->count; i++)
        values[i % job->count] += all[i];
    return true;
}

/* Gloo resets its connections as it closes them, which could destroy data that a peer has yet to read. */
static bool run_leave(Gloo *gloo, const Job *job, GError **error)
{
    g_autoptr(GPtrArray) farewells = rendezvous_gather(gloo->rendezvous, "", 0, error);

    return farewells != NULL;
}

static void *work(void *data)
{
    Gloo *gloo = data;
    sigset_t all;

    /* A write to a dead peer raises SIGPIPE, here or on the thread that Gloo starts from here. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    /* That thread spins while this one holds a connection's lock, so on a busy core its waking must not preempt. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});

    g_mutex_lock(&gloo->lock);
    for (Job job = {0}; job.run != run_leave && !gloo->failure;) {
        GError *error = NULL;

        while (gloo->finished == gloo->queued)
            g_cond_wait(&gloo->changed, &gloo->lock);
        job = gloo->jobs[gloo->finished % gloo->depth];
        g_mutex_unlock(&gloo->lock);
        bool ok = job.run(gloo, &job, &error);
        g_mutex_lock(&gloo->lock);
        gloo->finished += ok;
        gloo->failure = error;
        g_cond_broadcast(&gloo->changed);
    }
    g_mutex_unlock(&gloo->lock);
    return NULL;
}

static void enqueue(Collectives *collectives, Job job)
{
    Gloo *gloo = (Gloo *)collectives;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&gloo->lock);

    if (gloo->failure)
        return;
    g_assert(gloo->queued - gloo->finished < gloo->depth);
    gloo->jobs[gloo->queued++ % gloo->depth] = job;
    gloo->leaving = job.run == run_leave;
    g_cond_broadcast(&gloo->changed);
}

static void gloo_sum(Collectives *collectives, float *values, int64_t count)
{
    enqueue(collectives, (Job){run_sum, values, count});
}

static void gloo_reduce_scatter(Collectives *collectives, const ShardedArray *arrays, int count)
{
    enqueue(collectives, (Job){run_in_pieces, (void *)arrays, count, reduce_scatter_at});
}

static void gloo_gather(Collectives *collectives, const ShardedArray *arrays, int count)
{
    enqueue(collectives, (Job){run_in_pieces, (void *)arrays, count, gather_at});
}

static void gloo_all_reduce_on_host(Collectives *collectives, double *values, int count)
{
    g_assert(count <= MAX_HOST_VALUES);
    enqueue(collectives, (Job){run_all_reduce_on_host, values, count});
}

static void gloo_leave(Collectives *collectives)
{
    enqueue(collectives, (Job){run_leave});
}

static CollectivesState gloo_wait(Collectives *collectives, int64_t timeout_us, GError **error)
{
    Gloo *gloo = (Gloo *)collectives;
    int64_t deadline_us = g_get_monotonic_time() + timeout_us;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&gloo->lock);

    while (timeout_us > 0 && !gloo->failure && gloo->finished < gloo->queued)
        if (!g_cond_wait_until(&gloo->changed, &gloo->lock, deadline_us))
            break;
    if (gloo->failure) {
        g_propagate_error(error, g_error_copy(gloo->failure));
        return COLLECTIVES_FAILED;
    }
    if (gloo->finished == gloo->queued)
        return COLLECTIVES_DONE;
    /* Gloo sees only the peer that it waits for, which may be alive and waiting for a dead one. */
    if (gloo->rendezvous && !gloo->leaving && !rendezvous_is_whole(gloo->rendezvous, error))
        return COLLECTIVES_FAILED;
    return COLLECTIVES_BUSY;
}

static void gloo_abandon(Collectives *collectives)
{
    Gloo *gloo = (Gloo *)collectives;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&gloo->lock);

    if (gloo->rendezvous)
        rendezvous_hang_up(gloo->rendezvous);
}

static void gloo_close(Collectives *collectives)
{
    Gloo *gloo = (Gloo *)collectives;

    g_thread_join(gloo->thread);
    mesh_free(gloo->mesh);
    post_free(gloo->post);
    rendezvous_free(gloo->rendezvous);
    g_mutex_clear(&gloo->lock);
    g_cond_clear(&gloo->changed);
    g_free(gloo->outgoing);
    g_free(gloo->incoming);
    g_free(gloo->inbox);
    g_free(gloo->jobs);
    g_free(gloo);
}

Collectives *collectives_gloo(const ProcessGroup *gang, int depth)
{
    Gloo *gloo = g_new0(Gloo, 1);

    gloo->collectives = (Collectives){gloo_sum,   gloo_reduce_scatter, gloo_gather,  gloo_all_reduce_on_host,
                                      gloo_leave, gloo_wait,           gloo_abandon, gloo_close};
    gloo->gang = *gang;
    gloo->outgoing = g_new(Parcel, gang->world_size);
    gloo->incoming = g_new(Parcel, gang->world_size);
    gloo->shard_capacity = MAX(PIECE_ELEMENTS / gang->world_size, 2 * MAX_HOST_VALUES);
    gloo->inbox = g_new(float, gloo->shard_capacity * gang->world_size);
    gloo->post = post_new(gang, gloo->shard_capacity * sizeof(float));
    gloo->depth = depth + 1;
    gloo->jobs = g_new(Job, gloo->depth);
    g_mutex_init(&gloo->lock);
    g_cond_init(&gloo->changed);
    enqueue(&gloo->collectives, (Job){run_connect});
    gloo->thread = g_thread_new("collectives", work, gloo);
    return &gloo->collectives;
}
