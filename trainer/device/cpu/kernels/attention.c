/*
 * A task is one key head of one row. It copies its keys and values into the thread's workspace as floats, then takes a
 * block of queries against one chunk of keys after another. Scores never leave the cache, and a causal row does half
 * the work. Each query has a lane of the vectors, so the softmax needs no sums across lanes.
 */
#include <float.h>

#include "trainer/device/attention_mask.h"
#include "trainer/device/cpu/kernels/pads.h"

#define QUERY_BLOCK 32
#define KEY_CHUNK 64

/* What the forward pass leaves for a query and head. A probability is exp(score - largest) * inverse_sum. */
typedef struct {
    float largest, inverse_sum;
} SoftmaxStats;

/* Whole vectors are quicker than a ragged end. */
// NOLINTBEGIN(bugprone-macro-parentheses): OpenMP wants a plain loop
#define FOR_LANES(i, count)                                                            \
    for (int first_lane = 0, lanes = (count); first_lane < lanes; first_lane += LANES) \
    _Pragma("omp simd") for (int i = first_lane; i < first_lane + LANES; i++)
// NOLINTEND(bugprone-macro-parentheses)

typedef struct {
    Pad k, v, dk, dv;                       /* [keys, width] */
    Pad q, dy, result;                      /* [QUERY_BLOCK, width] */
    Pad q_turned, dy_turned, result_turned; /* [width, QUERY_BLOCK] */
    Pad scores;                             /* [KEY_CHUNK, QUERY_BLOCK] */
    Pad p, ds;                              /* [keys, QUERY_BLOCK] */
    Pad bias, dbias;                        /* of one head, in one row: see first_offset */
    size_t floats;
} Workspace;

typedef struct {
    const AttentionArgs *args;
    Workspace w;
    int width; /* of a head */
    int row, key_head;
    int first_query, queries, first_key, keys; /* the row's tokens */
    AttentionMask mask;
} Task;

/* Some queries of one head. */
typedef struct {
    int head, first, count;
    TokenRange keys; /* that any of them sees, from the start of a tile */
    _Alignas(LINE_BYTES) uint32_t dropout_low[QUERY_BLOCK], dropout_high[QUERY_BLOCK]; /* the halves of its key */
    float largest[QUERY_BLOCK], inverse_sum[QUERY_BLOCK];
    float sum[QUERY_BLOCK]; /* over the keys so far: of the powers, or on the way back of `ds` */
} Block;

/* Some keys, filled up to whole tiles with keys that no query sees. */
typedef struct {
    int first, count;
} Chunk;

/* With room for the keys and queries that fill up tiles. */
static int count_offsets(int queries, int keys)
{
    return PAD_TILE_ROWS + keys + queries + LANES;
}

/* Without memory it only counts. */
static Workspace workspace_at(float *memory, int queries, int keys, int width)
{
    Workspace w = {0};

    w.k = pad_take(memory, &w.floats, keys, width);
    w.v = pad_take(memory, &w.floats, keys, width);
    w.dk = pad_take(memory, &w.floats, keys, width);
    w.dv = pad_take(memory, &w.floats, keys, width);
    w.q = pad_take(memory, &w.floats, QUERY_BLOCK, width);
    w.dy = pad_take(memory, &w.floats, QUERY_BLOCK, width);
    w.result = pad_take(memory, &w.floats, QUERY_BLOCK, width);
    w.q_turned = pad_take(memory, &w.floats, width, QUERY_BLOCK);
    w.dy_turned = pad_take(memory, &w.floats, width, QUERY_BLOCK);
    w.result_turned = pad_take(memory, &w.floats, width, QUERY_BLOCK);
    w.scores = pad_take(memory, &w.floats, KEY_CHUNK, QUERY_BLOCK);
    w.p = pad_take(memory, &w.floats, keys, QUERY_BLOCK);
    w.ds = pad_take(memory, &w.floats, keys, QUERY_BLOCK);
    w.bias = pad_take(memory, &w.floats, 1, count_offsets(queries, keys));
    w.dbias = pad_take(memory, &w.floats, 1, count_offsets(queries, keys));
    return w;
}

/* Offsets rise with the query and fall with the key. This is that of a key and the block's first query. */
static int first_offset(const Task *t, const Block *block, int key)
{
    return PAD_TILE_ROWS + t->keys - 1 - key + block->first;
}

static float *bucket_cell(const Task *t, const Matrix *table, int offset, int head)
{
    const Buckets *buckets = &t->args->buckets;
    int distance = PAD_TILE_ROWS + t->queries - 1 - offset;

    return matrix_at(table, buckets->of_offset[buckets->reach + CLAMP(distance, -buckets->reach, buckets->reach)],
                     head);
}

static Matrix keys_of(const Task *t, Matrix m)
{
    return matrix_columns(matrix_rows(m, t->first_key, t->keys), (int64_t)t->key_head * t->width, t->width);
}

static Matrix queries_of(const Task *t, const Block *block, Matrix m)
{
    return matrix_columns(matrix_rows(m, t->first_query + block->first, block->count), (int64_t)block->head * t->width,
                          t->width);
}

static SoftmaxStats *stats_of(const Task *t, const Block *block, int i)
{
    int64_t token = t->first_query + block->first + i;

    return (SoftmaxStats *)(t->args->stats + (token * t->args->shape.heads + block->head) * ATTENTION_STATS);
}

static void block_begin(const Task *t, Block *block)
{
    Dropout of_row = dropout_within(t->args->dropout, t->args->query_rows->first + t->row);

    block->keys = keys_seen(t->mask, block->first, block->count);
    block->keys.first -= block->keys.first % PAD_TILE_ROWS;
    for (int i = 0; i < round_up(block->count, LANES); i++) {
        RandomKey key = dropout_within(dropout_within(of_row, block->first + i), block->head).key;

        block->dropout_low[i] = (uint32_t)key;
        block->dropout_high[i] = key >> 32;
    }
    pad_load(t->w.q, queries_of(t, block, t->args->q));
    pad_transpose(t->w.q_turned, t->w.q, block->count, t->width);
    pad_clear(t->w.result_turned, t->width);
}

static void block_end(const Task *t, const Block *block, Matrix to)
{
    pad_transpose(t->w.result, t->w.result_turned, t->width, block->count);
    pad_store(t->w.result, queries_of(t, block, to));
}

static Chunk chunk_at(const Block *block, int first)
{
    return (Chunk){first, (int)round_up(MIN(KEY_CHUNK, block->keys.end - first), PAD_TILE_ROWS)};
}

SCALAR float lane_dropout(const Block *block, Dropout site, int i, int key)
{
    site.key = (RandomKey)block->dropout_high[i] << 32 | block->dropout_low[i];
    return dropout_factor(site, key);
}

/* A key that a query does not see gets a score that makes it vanish. */
static void compute_scores(const Task *t, const Block *block, Chunk chunk)
{
    float scale = t->args->shape.scale;

    pad_multiply(t->w.scores, pad_from_row(t->w.k, chunk.first), t->w.q_turned, chunk.count, block->count, t->width);
    for (int j = 0; j < chunk.count; j++) {
        float *scores = pad_row(t->w.scores, j);
        int key = chunk.first + j, first = key - t->mask.highest - block->first;
        int last = key < t->keys ? key - t->mask.lowest - block->first : -1;

        FOR_LANES (i, block->count)
            scores[i] = i >= first && i <= last ? scores[i] * scale : -INFINITY;
    }
    for (int j = 0; t->args->bias.data && j < chunk.count; j++) {
        float *scores = pad_row(t->w.scores, j), *bias = t->w.bias.at + first_offset(t, block, chunk.first + j);

        FOR_LANES (i, block->count)
            scores[i] += bias[i];
    }
}

static void scale_results(const Task *t, const Block *block, const float *factors)
{
    for (int at = 0; at < block->count; at += LANES)
        for (int j = 0; j < t->width; j++)
            *(Vector *)(pad_row(t->w.result_turned, j) + at) *= *(const Vector *)(factors + at);
}

/* What was summed under a smaller maximum shrinks to match. This passes over a NaN, which the sums will show. */
static void raise_largest(const Task *t, Block *block, Chunk chunk)
{
    float factors[QUERY_BLOCK];

    for (int at = 0; at < block->count; at += LANES) {
        Vector largest = *(Vector *)(block->largest + at);

        for (int j = 0; j < chunk.count; j++)
            largest = vector_max(*(Vector *)(pad_row(t->w.scores, j) + at), largest);
        *(Vector *)(factors + at) = *(Vector *)(block->largest + at) - largest;
        *(Vector *)(block->largest + at) = largest;
    }
    if (chunk.first == block->keys.first)
        return;
    FOR_LANES (i, block->count) {
        factors[i] = scalar_exp(factors[i]);
        block->sum[i] *= factors[i];
    }
    scale_results(t, block, factors);
}

SCALAR void exponentiate(const Task *t, Block *block, Chunk chunk, bool drops)
{
    Dropout site = t->args->dropout;

    for (int j = 0; j < chunk.count; j++) {
        float *scores = pad_row(t->w.scores, j);

        FOR_LANES (i, block->count) {
            float power = scalar_exp(scores[i] - block->largest[i]);

            block->sum[i] += power;
            scores[i] = drops ? power * lane_dropout(block, site, i, chunk.first + j) : power;
        }
    }
}

static void forward_block(const Task *t, Block *block)
{
    const Workspace *w = &t->w;

    for (int i = 0; i < QUERY_BLOCK; i++)
        block->largest[i] = -FLT_MAX;
    for (int first = block->keys.first; first < block->keys.end; first += KEY_CHUNK) {
        Chunk chunk = chunk_at(block, first);

        compute_scores(t, block, chunk);
        raise_largest(t, block, chunk);
        if (t->args->dropout.threshold)
            exponentiate(t, block, chunk, true);
        else
            exponentiate(t, block, chunk, false);
        pad_add_transposed_matmul(w->result_turned, pad_from_row(w->v, first), w->scores, t->width, block->count,
                                  chunk.count);
    }
    FOR_LANES (i, block->count)
        block->inverse_sum[i] = 1 / block->sum[i];
    for (int i = 0; t->args->stats && i < block->count; i++)
        *stats_of(t, block, i) = (SoftmaxStats){block->largest[i], block->inverse_sum[i]};
    scale_results(t, block, block->inverse_sum);
    block_end(t, block, t->args->y);
}

/* Lanes without a query keep their zeros, and so get no probabilities. */
static void recall_queries(const Task *t, Block *block)
{
    pad_load(t->w.dy, queries_of(t, block, t->args->dy));
    pad_transpose(t->w.dy_turned, t->w.dy, block->count, t->width);
    for (int i = 0; i < block->count; i++) {
        block->largest[i] = stats_of(t, block, i)->largest;
        block->inverse_sum[i] = stats_of(t, block, i)->inverse_sum;
    }
}

/* Turns the scores into dropped probabilities, and `ds` from their gradient into that times them. */
SCALAR void weigh_gradients(const Task *t, Block *block, Chunk chunk, bool drops)
{
    Dropout site = t->args->dropout;

    for (int j = 0; j < chunk.count; j++) {
        float *scores = pad_row(t->w.scores, j), *p = pad_row(t->w.p, chunk.first + j);
        float *ds = pad_row(t->w.ds, chunk.first + j);

        FOR_LANES (i, block->count) {
            p[i] = scalar_exp(scores[i] - block->largest[i]) * block->inverse_sum[i];
            scores[i] = drops ? p[i] * lane_dropout(block, site, i, chunk.first + j) : p[i];
            ds[i] *= scores[i];
            block->sum[i] += ds[i];
        }
    }
}

/* Turns `ds` into the gradient of the scores. The sum of a query's is also dy . y, but y may have been rounded. */
static void center_gradients(const Task *t, const Block *block, Chunk chunk)
{
    for (int key = chunk.first; key < chunk.first + chunk.count; key++) {
        float *p = pad_row(t->w.p, key), *ds = pad_row(t->w.ds, key);
        float *dbias = t->w.dbias.at + first_offset(t, block, key);

        FOR_LANES (i, block->count)
            ds[i] -= p[i] * block->sum[i];
        if (t->args->dbias.data)
            FOR_LANES (i, block->count)
                dbias[i] += ds[i];
    }
}

static void backward_block(const Task *t, Block *block)
{
    const Workspace *w = &t->w;

    recall_queries(t, block);
    for (int first = block->keys.first; first < block->keys.end; first += KEY_CHUNK) {
        Chunk chunk = chunk_at(block, first);

        compute_scores(t, block, chunk);
        pad_multiply(pad_from_row(w->ds, first), pad_from_row(w->v, first), w->dy_turned, chunk.count, block->count,
                     t->width);
        if (t->args->dropout.threshold)
            weigh_gradients(t, block, chunk, true);
        else
            weigh_gradients(t, block, chunk, false);
        pad_add_matmul(pad_from_row(w->dv, first), w->scores, w->dy, chunk.count, t->width, block->count);
    }
    for (int first = block->keys.first; first < block->keys.end; first += KEY_CHUNK) {
        Chunk chunk = chunk_at(block, first);
        Pad ds = pad_from_row(w->ds, first);

        center_gradients(t, block, chunk);
        pad_add_matmul(pad_from_row(w->dk, first), ds, w->q, chunk.count, t->width, block->count);
        pad_add_transposed_matmul(w->result_turned, pad_from_row(w->k, first), ds, t->width, block->count, chunk.count);
    }
    pad_scale(w->result_turned, t->width, t->args->shape.scale);
    block_end(t, block, t->args->dq);
}

static void run_head(const Task *t, int head, void (*run)(const Task *, Block *))
{
    const AttentionArgs *args = t->args;
    int offsets = count_offsets(t->queries, t->keys);

    for (int i = 0; args->bias.data && i < offsets; i++) {
        t->w.bias.at[i] = *bucket_cell(t, &args->bias, i, head);
        t->w.dbias.at[i] = 0;
    }
    for (int first = 0; first < t->queries; first += QUERY_BLOCK) {
        Block block = {head, first, MIN(QUERY_BLOCK, t->queries - first)};

        block_begin(t, &block);
        run(t, &block);
    }
    for (int i = 0; args->dbias.data && i < offsets; i++)
        *bucket_cell(t, &args->dbias, i, head) += t->w.dbias.at[i];
}

static void for_each_block(const Task *t, void (*run)(const Task *, Block *))
{
    int group = t->args->shape.heads / t->args->shape.key_heads;

    pad_load(t->w.k, keys_of(t, t->args->k));
    pad_load(t->w.v, keys_of(t, t->args->v));
    for (int head = t->key_head * group; head < (t->key_head + 1) * group; head++)
        run_head(t, head, run);
}

static void forward_task(const Task *t)
{
    for_each_block(t, forward_block);
}

static void backward_task(const Task *t)
{
    pad_clear(t->w.dk, t->keys);
    pad_clear(t->w.dv, t->keys);
    for_each_block(t, backward_block);
    pad_scale(t->w.dk, t->keys, t->args->shape.scale);
    pad_store(t->w.dk, keys_of(t, t->args->dk));
    pad_store(t->w.dv, keys_of(t, t->args->dv));
}

static Task task_of(const AttentionArgs *args, int row, int key_head, float *memory)
{
    const int32_t *queries = args->query_rows->starts + row, *keys = args->key_rows->starts + row;
    Task t = {.args = args,
              .width = (int)(args->q.columns / args->shape.heads),
              .row = row,
              .key_head = key_head,
              .first_query = queries[0],
              .queries = queries[1] - queries[0],
              .first_key = keys[0],
              .keys = row_length(args->key_rows, row)};

    t.mask = attention_mask(args->shape, t.queries, t.keys);
    g_assert(keys_seen(t.mask, 0, 1).end > 0);
    t.w = workspace_at(memory, t.queries, t.keys, t.width);
    return t;
}

static void for_each_task(Device *device, const AttentionArgs *args, void (*run)(const Task *))
{
    int rows = args->query_rows->count, tasks = rows * args->shape.key_heads;
    int width = (int)(args->q.columns / args->shape.heads);
    size_t floats = workspace_at(NULL, args->query_rows->longest, args->key_rows->longest, width).floats;
    float *memory = cpu_scratch((CpuContext *)device, omp_get_max_threads() * floats * sizeof(float));

    if (!memory || tasks == 0)
        return;
        /* All rows of a head add to the gradient of its bias, so then one thread takes them, in order. */
#pragma omp parallel for schedule(monotonic : dynamic, args->dbias.data ? rows : 1) if (is_large(&args->q))
    for (int i = 0; i < tasks; i++) {
        Task task = task_of(args, i % rows, i / rows, memory + omp_get_thread_num() * floats);

        if (!is_single_query(args, task.row))
            run(&task);
    }
}

static void clear_padding(const Matrix *m, const Rows *rows)
{
    for (int64_t token = rows->starts[rows->count]; token < m->rows && !m->accumulate; token++)
        memset(matrix_at(m, token, 0), 0, m->columns * type_bytes(m->type));
}

void FOR_ISA(attention)(Device *device, const AttentionArgs *args)
{
    int singles = 0;

    for (int row = 0; row < args->query_rows->count; row++)
        singles += is_single_query(args, row);
    if (singles > 0)
        FOR_ISA(attend_single_queries)(args);
    if (singles < args->query_rows->count)
        for_each_task(device, args, forward_task);
    clear_padding(&args->y, args->query_rows);
}

void FOR_ISA(attention_backward)(Device *device, const AttentionArgs *args)
{
    for_each_task(device, args, backward_task);
    clear_padding(&args->dq, args->query_rows);
    clear_padding(&args->dk, args->key_rows);
    clear_padding(&args->dv, args->key_rows);
}
