#include "trainer/comm/algorithms.h"

/* All ranks together sum this many elements at a time: enough to hide the round trips, and few enough for the cache. */
#define CHUNK_ELEMENTS (1 << 21)
/* Partial sums of this length stay in the first-level cache. */
#define ADDED_AT_ONCE 2048

struct Algorithms {
    Transport *transport;
    int rank, world_size;
    Buffer *sent, *received; /* These are indexed by rank. */
    char *inbox;             /* It has room for a buffer from each rank. */
};

size_t algorithms_buffer_bytes(int world_size)
{
    return MAX(CHUNK_ELEMENTS / world_size * sizeof(float), MAX_HOST_VALUES * sizeof(double));
}

Algorithms *algorithms_new(Transport *transport)
{
    Algorithms *self = g_new(Algorithms, 1);
    int ranks = transport->world_size;

    *self = (Algorithms){transport,
                         transport->rank,
                         ranks,
                         g_new(Buffer, ranks),
                         g_new(Buffer, ranks),
                         g_malloc_n(ranks, transport->buffer_bytes)};
    return self;
}

void algorithms_free(Algorithms *self)
{
    g_free(self->sent);
    g_free(self->received);
    g_free(self->inbox);
    g_free(self);
}

static bool all_to_all(Algorithms *self, GError **error)
{
    return self->transport->all_to_all(self->transport, self->sent, self->received, error);
}

static Buffer in_inbox(const Algorithms *self, int rank, size_t bytes)
{
    return (Buffer){self->inbox + rank * self->transport->buffer_bytes, bytes};
}

/* `sums` may be either of the others. */
static void add_floats(float *sums, const float *a, const float *b, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sums[i] = a[i] + b[i];
}

/* Turns this rank's terms into the sums, in rank order. The peers' terms are at byte `at` of the received buffers. */
static void add_terms(const Algorithms *self, float *own, size_t at, int64_t count)
{
    float partial[ADDED_AT_ONCE];

    for (int64_t first = 0; first < count; first += ADDED_AT_ONCE) {
        int64_t length = MIN(ADDED_AT_ONCE, count - first);
        const float *so_far = NULL;

        for (int rank = 0; rank < self->world_size; rank++) {
            const float *terms = (rank == self->rank ? own : (float *)((char *)self->received[rank].data + at)) + first;
            float *sums = rank == self->world_size - 1 ? own + first : partial;

            if (so_far)
                add_floats(sums, so_far, terms, length);
            so_far = so_far ? sums : terms;
        }
    }
}

static Buffer shard_buffer(const Algorithms *self, float *values, int64_t count, int rank)
{
    Shard shard = shard_of(count, rank, self->world_size);

    return (Buffer){values + shard.first, shard.count * sizeof(float)};
}

/* Each rank collects and sums one shard, then sends it to all. */
static bool all_reduce_chunk(Algorithms *self, float *values, int64_t count, GError **error)
{
    Buffer own = shard_buffer(self, values, count, self->rank);

    for (int rank = 0; rank < self->world_size; rank++) {
        self->sent[rank] = shard_buffer(self, values, count, rank);
        self->received[rank] = in_inbox(self, rank, own.bytes);
    }
    if (!all_to_all(self, error))
        return false;
    add_terms(self, own.data, 0, (int64_t)(own.bytes / sizeof(float)));

    for (int rank = 0; rank < self->world_size; rank++) {
        self->sent[rank] = own;
        self->received[rank] = shard_buffer(self, values, count, rank);
    }
    if (!all_to_all(self, error))
        return false;
    for (int rank = 0; rank < self->world_size; rank++) {
        Buffer shard = shard_buffer(self, values, count, rank);

        if (self->received[rank].data != shard.data)
            memcpy(shard.data, self->received[rank].data, shard.bytes);
    }
    return true;
}

bool algorithms_all_reduce(Algorithms *self, float *values, int64_t count, GError **error)
{
    int64_t chunk = (int64_t)(self->transport->buffer_bytes / sizeof(float)) * self->world_size;

    for (int64_t at = 0; at < count; at += chunk)
        if (!all_reduce_chunk(self, values + at, MIN(chunk, count - at), error))
            return false;
    return true;
}

/* There are so few that every rank gets all of them, which takes one round trip. */
bool algorithms_all_reduce_doubles(Algorithms *self, double *values, int64_t count, GError **error)
{
    size_t bytes = count * sizeof(double);

    for (int rank = 0; rank < self->world_size; rank++) {
        self->sent[rank] = (Buffer){values, bytes};
        self->received[rank] = (Buffer){self->inbox + rank * bytes, bytes};
    }
    memcpy(self->received[self->rank].data, values, bytes);
    if (!all_to_all(self, error))
        return false;
    memset(values, 0, bytes);
    for (int rank = 0; rank < self->world_size; rank++)
        for (int64_t i = 0; i < count; i++) {
            double term; /* A transport's buffers are only aligned for floats. */

            memcpy(&term, (char *)self->received[rank].data + i * sizeof term, sizeof term);
            values[i] += term;
        }
    return true;
}

/*
 * A rank's shards of all the arrays travel end to end, so that small weights cost no messages of their own. A chunk is
 * as much of them as fits a buffer, from byte `at` on.
 */
typedef struct {
    const ShardedArray *arrays;
    int64_t count;
    size_t at;
} Chunk;

typedef enum {
    CHUNK_MEASURE,
    CHUNK_PACK,      /* Copy it to the buffer. */
    CHUNK_UNPACK,    /* Copy it from the buffer. */
    CHUNK_ADD_TERMS, /* Add the received buffers to it. */
} ChunkAction;

/* Acts on the chunk of `rank`'s shards, and returns its length in bytes. */
static size_t visit_chunk(const Algorithms *self, Chunk chunk, int rank, ChunkAction action, char *buffer)
{
    size_t done = 0;

    for (const ShardedArray *array = chunk.arrays; array < chunk.arrays + chunk.count; array++) {
        Shard shard = array_shard(array, rank, self->world_size);
        size_t whole = shard.count * array->element_bytes, skipped = MIN(chunk.at, whole);
        size_t bytes = MIN(whole - skipped, self->transport->buffer_bytes - done);
        char *data = (char *)array->data + shard.first * array->element_bytes + skipped;

        if (action == CHUNK_PACK)
            memcpy(buffer + done, data, bytes);
        else if (action == CHUNK_UNPACK)
            memcpy(data, buffer + done, bytes);
        else if (action == CHUNK_ADD_TERMS)
            add_terms(self, (float *)data, done, (int64_t)(bytes / sizeof(float)));
        chunk.at -= skipped;
        done += bytes;
    }
    return done;
}

static size_t measure(const Algorithms *self, Chunk chunk, int rank)
{
    return visit_chunk(self, chunk, rank, CHUNK_MEASURE, NULL);
}

static Buffer pack(const Algorithms *self, Chunk chunk, int rank)
{
    void *buffer = self->transport->send_buffer(self->transport, rank);

    return (Buffer){buffer, visit_chunk(self, chunk, rank, CHUNK_PACK, buffer)};
}

static bool any_rank_has(const Algorithms *self, Chunk chunk)
{
    for (int rank = 0; rank < self->world_size; rank++)
        if (measure(self, chunk, rank) > 0)
            return true;
    return false;
}

bool algorithms_reduce_scatter(Algorithms *self, const ShardedArray *arrays, int64_t count, GError **error)
{
    for (Chunk chunk = {arrays, count}; any_rank_has(self, chunk); chunk.at += self->transport->buffer_bytes) {
        size_t own_bytes = measure(self, chunk, self->rank);

        for (int rank = 0; rank < self->world_size; rank++) {
            self->sent[rank] = rank == self->rank ? (Buffer){0} : pack(self, chunk, rank);
            self->received[rank] = in_inbox(self, rank, own_bytes);
        }
        if (!all_to_all(self, error))
            return false;
        visit_chunk(self, chunk, self->rank, CHUNK_ADD_TERMS, NULL);
    }
    return true;
}

bool algorithms_all_gather(Algorithms *self, const ShardedArray *arrays, int64_t count, GError **error)
{
    for (Chunk chunk = {arrays, count}; any_rank_has(self, chunk); chunk.at += self->transport->buffer_bytes) {
        Buffer own = pack(self, chunk, self->rank);

        for (int rank = 0; rank < self->world_size; rank++) {
            self->sent[rank] = own;
            self->received[rank] = in_inbox(self, rank, measure(self, chunk, rank));
        }
        if (!all_to_all(self, error))
            return false;
        for (int rank = 0; rank < self->world_size; rank++)
            if (rank != self->rank)
                visit_chunk(self, chunk, rank, CHUNK_UNPACK, self->received[rank].data);
    }
    return true;
}
