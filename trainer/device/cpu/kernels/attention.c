/*
 * A task is one key head of one row, or a part of that if threads would otherwise be idle. It copies its keys and
 * values into the thread's workspace, then takes a block of queries against one chunk after another of the keys that
 * they see. Scores never leave the cache. Each query has a lane of the vectors, so the softmax needs no sums across
 * lanes.
 */
#include "trainer/device/attention_mask.h"
#include "trainer/device/cpu/kernels/pads.h"

#define QUERY_BLOCK 32
#define KEY_CHUNK 64
/* So every query of a block sees a key of its first chunk, and its largest score is finite from then on. */
G_STATIC_ASSERT(QUERY_BLOCK + PAD_TILE_ROWS <= KEY_CHUNK);
/* Parts differ in length under a causal mask, so a thread needs several to end with the others. */
#define PARTS_PER_THREAD 4

/* What the forward pass leaves for a query and head. A probability is exp(score - largest) * inverse_sum. */
typedef struct {
    float largest, inverse_sum;
    float expected; /* the mean gradient of the probabilities, which the backward pass adds */
} SoftmaxStats;

/* Whole vectors are quicker than a ragged end. */
// NOLINTBEGIN(bugprone-macro-parentheses): OpenMP wants a plain loop
#define FOR_LANES(i, count)                                                            \
    for (int first_lane = 0, lanes = (count); first_lane < lanes; first_lane += LANES) \
    _Pragma("omp simd") for (int i = first_lane; i < first_lane + LANES; i++)
/* A vector of queries at a time against the keys of a chunk, so that what belongs to the queries stays in registers. */
#define FOR_SCORES(j, keys, i, queries)                                                  \
    for (int first_lane = 0, lanes = (queries); first_lane < lanes; first_lane += LANES) \
        for (int j = 0; j < (keys); j++)                                                 \
    _Pragma("omp simd") for (int i = first_lane; i < first_lane + LANES; i++)
// NOLINTEND(bugprone-macro-parentheses)

/* A key's row of a pad, with a lane for each query of a block. */
typedef float Lanes[QUERY_BLOCK];

/* One matrix, for matmuls that sum over its columns and over its rows. Floats serve both from one pad. */
typedef struct {
    Pad across, down;
} Operand;

typedef struct {
    Operand k, v;                           /* [keys, width] */
    Pad dk, dv;                             /* likewise */
    Operand q, dy;                          /* [QUERY_BLOCK, width] */
    Pad result;                             /* likewise */
    Pad q_turned, dy_turned, result_turned; /* [width, QUERY_BLOCK] */
    Pad scores;                             /* [KEY_CHUNK, QUERY_BLOCK] */
    Operand rounded;                        /* likewise */
    Pad p, ds;                              /* [a block's keys, QUERY_BLOCK] */
    Pad bias, dbias;                        /* of one head, in one row: see first_offset */
    size_t floats;
} Workspace;

/* Whose results a task computes. */
typedef enum {
    OF_QUERIES = 1,
    OF_KEYS = 2,
    OF_BOTH = OF_QUERIES | OF_KEYS,
} Results;

typedef struct {
    const AttentionArgs *args;
    Results results;
    Workspace w;
    int width; /* of a head */
    int row, key_head;
    int first_query, queries, first_key, keys; /* the row's tokens */
    AttentionMask mask;
    TokenRange query_part, key_part; /* those that the task visits, from multiples of QUERY_BLOCK and PAD_ROWS */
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

static Operand operand_take(float *memory, size_t *used, int rows, int columns, bool pairs)
{
    Pad across = pad_take_as(memory, used, rows, columns, pairs ? PAD_COLUMN_PAIRS : PAD_FLOATS);

    return (Operand){across, pairs ? pad_take_as(memory, used, rows, columns, PAD_ROW_PAIRS) : across};
}

static void operand_load(Operand to, int first_row, Matrix from)
{
    pad_load(pad_from_row(to.across, first_row), from);
    if (to.down.at != to.across.at)
        pad_load(pad_from_row(to.down, first_row), from);
}

/* Without memory it only counts. */
static Workspace workspace_at(float *memory, const AttentionArgs *args, int queries, int keys)
{
    bool pairs = MULTIPLIES_PAIRS && args->q.type == TYPE_BF16;
    int width = (int)(args->q.columns / args->shape.heads);
    Workspace w = {0};

    w.k = operand_take(memory, &w.floats, keys, width, pairs);
    w.v = operand_take(memory, &w.floats, keys, width, pairs);
    w.dk = pad_take(memory, &w.floats, keys, width);
    w.dv = pad_take(memory, &w.floats, keys, width);
    w.q = operand_take(memory, &w.floats, QUERY_BLOCK, width, pairs);
    w.dy = operand_take(memory, &w.floats, QUERY_BLOCK, width, pairs);
    w.result = pad_take(memory, &w.floats, QUERY_BLOCK, width);
    w.q_turned = pad_take_as(memory, &w.floats, width, QUERY_BLOCK, w.q.down.layout);
    w.dy_turned = pad_take_as(memory, &w.floats, width, QUERY_BLOCK, w.dy.down.layout);
    w.result_turned = pad_take(memory, &w.floats, width, QUERY_BLOCK);
    w.scores = pad_take(memory, &w.floats, KEY_CHUNK, QUERY_BLOCK);
    w.rounded = operand_take(memory, &w.floats, KEY_CHUNK, QUERY_BLOCK, pairs);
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
    Matrix part = matrix_rows(m, t->first_key + t->key_part.first, t->key_part.end - t->key_part.first);

    return matrix_columns(part, (int64_t)t->key_head * t->width, t->width);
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
    TokenRange seen = keys_seen(t->mask, block->first, block->count);

    block->keys.first = MAX(seen.first - seen.first % PAD_TILE_ROWS, t->key_part.first);
    block->keys.end = MIN(seen.end, t->key_part.end);
    for (int i = 0; t->args->dropout.threshold && i < round_up(block->count, LANES); i++) {
        RandomKey key = dropout_within(dropout_within(of_row, block->first + i), block->head).key;

        block->dropout_low[i] = (uint32_t)key;
        block->dropout_high[i] = key >> 32;
    }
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
static void hide_scores(const Task *t, const Block *block, Chunk chunk)
{
    AttentionMask mask = t->mask;

    for (int j = 0; j < chunk.count; j++) {
        TokenRange seeing = chunk.first + j < mask.keys ? queries_seeing(mask, chunk.first + j, 1) : (TokenRange){0};
        int first = seeing.first - block->first, end = seeing.end - block->first;
        float *scores = pad_row(t->w.scores, j);

#pragma omp simd
        for (int i = 0; i < QUERY_BLOCK; i++)
            scores[i] = i >= first && i < end ? scores[i] : -INFINITY;
    }
}

static void compute_scores(const Task *t, const Block *block, Chunk chunk)
{
    Lanes *scores = (Lanes *)t->w.scores.at;
    float scale = t->args->shape.scale;

    pad_multiply(t->w.scores, pad_from_row(t->w.k.across, chunk.first), t->w.q_turned, chunk.count, block->count,
                 t->width);
    FOR_SCORES (j, chunk.count, i, block->count)
        scores[j][i] *= scale;
    if (hides_any(t->mask, (ScoreTile){block->first, block->count, chunk.first, chunk.count}))
        hide_scores(t, block, chunk);
    for (int j = 0; t->args->bias.data && j < chunk.count; j++) {
        float *bias = t->w.bias.at + first_offset(t, block, chunk.first + j);

        FOR_LANES (i, block->count)
            scores[j][i] += bias[i];
    }
}

static void scale_results(const Task *t, const Block *block, const float *factors)
{
    for (int at = 0; at < block->count; at += LANES)
        for (int j = 0; j < t->width; j++)
            *(Vector *)(pad_row(t->w.result_turned, j) + at) *= *(const Vector *)(factors + at);
}

/* What was summed under a smaller maximum shrinks to match. This may pass over a NaN, which the sums will show. */
static void raise_largest(const Task *t, Block *block, Chunk chunk)
{
    float factors[QUERY_BLOCK];

    for (int at = 0; at < block->count; at += LANES) {
        Vector largest = *(Vector *)(block->largest + at);

        for (int j = 0; j < chunk.count; j += 4) {
            Vector four[4];

            FOR_REGISTERS (k, 4)
                four[k] = *(Vector *)(pad_row(t->w.scores, j + k) + at);
            largest = vector_max(vector_max(vector_max(four[0], four[1]), vector_max(four[2], four[3])), largest);
        }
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

SCALAR void exponentiate(const Task *t, Block *restrict block, Chunk chunk, bool drops)
{
    Lanes *restrict scores = (Lanes *)t->w.scores.at;
    Dropout site = t->args->dropout;

    FOR_SCORES (j, chunk.count, i, block->count) {
        float power = scalar_exp(scores[j][i] - block->largest[i]);

        block->sum[i] += power;
        scores[j][i] = drops ? power * lane_dropout(block, site, i, chunk.first + j) : power;
    }
}

static void forward_block(const Task *t, Block *block)
{
    const Workspace *w = &t->w;

    pad_load(w->q.across, queries_of(t, block, t->args->q));
    pad_transpose(w->q_turned, w->q.across, block->count, w->q.across.columns);
    for (int i = 0; i < QUERY_BLOCK; i++)
        block->largest[i] = -INFINITY;
    for (int first = block->keys.first; first < block->keys.end; first += KEY_CHUNK) {
        Chunk chunk = chunk_at(block, first);

        compute_scores(t, block, chunk);
        raise_largest(t, block, chunk);
        if (t->args->dropout.threshold)
            exponentiate(t, block, chunk, true);
        else
            exponentiate(t, block, chunk, false);
        pad_add_transposed_matmul(w->result_turned, pad_from_row(w->v.down, first),
                                  pad_convert(w->rounded.down, w->scores, chunk.count), t->width, block->count,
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
    const Workspace *w = &t->w;

    operand_load(w->q, 0, queries_of(t, block, t->args->q));
    pad_transpose(w->q_turned, w->q.across, block->count, w->q.across.columns);
    operand_load(w->dy, 0, queries_of(t, block, t->args->dy));
    pad_transpose(w->dy_turned, w->dy.across, block->count, w->dy.across.columns);
    for (int i = 0; i < block->count; i++) {
        block->largest[i] = stats_of(t, block, i)->largest;
        block->inverse_sum[i] = stats_of(t, block, i)->inverse_sum;
    }
}

/* Turns the scores into dropped probabilities, and `ds` from their gradient into that times them. */
SCALAR void weigh_gradients(const Task *t, Block *restrict block, Chunk chunk, bool drops)
{
    int place = chunk.first - block->keys.first;
    Lanes *restrict scores = (Lanes *)t->w.scores.at;
    Lanes *restrict p = (Lanes *)t->w.p.at + place, *restrict ds = (Lanes *)t->w.ds.at + place;
    Dropout site = t->args->dropout;

    FOR_SCORES (j, chunk.count, i, block->count) {
        p[j][i] = scalar_exp(scores[j][i] - block->largest[i]) * block->inverse_sum[i];
        scores[j][i] = drops ? p[j][i] * lane_dropout(block, site, i, chunk.first + j) : p[j][i];
        ds[j][i] *= scores[j][i];
        block->sum[i] += ds[j][i];
    }
}

/* Turns `ds` into the gradient of the scores. The sum of a query's is also dy . y, but y may have been rounded. */
static void center_gradients(const Task *t, const Block *block, Chunk chunk)
{
    for (int key = chunk.first; key < chunk.first + chunk.count; key++) {
        float *p = pad_row(t->w.p, key - block->keys.first), *ds = pad_row(t->w.ds, key - block->keys.first);
        float *dbias = t->w.dbias.at + first_offset(t, block, key);

        FOR_LANES (i, block->count)
            ds[i] -= p[i] * block->sum[i];
        if (t->args->dbias.data)
            FOR_LANES (i, block->count)
                dbias[i] += ds[i];
    }
}

/* A task with only some keys cannot sum over all, so it takes the sums from the tasks that had the queries. */
static void share_expected(const Task *t, Block *block)
{
    for (int i = 0; i < block->count; i++)
        if (t->results == OF_QUERIES)
            stats_of(t, block, i)->expected = block->sum[i];
        else if (t->results == OF_KEYS)
            block->sum[i] = stats_of(t, block, i)->expected;
}

static void backward_block(const Task *t, Block *block)
{
    const Workspace *w = &t->w;

    recall_queries(t, block);
    for (int first = block->keys.first; first < block->keys.end; first += KEY_CHUNK) {
        Chunk chunk = chunk_at(block, first);

        compute_scores(t, block, chunk);
        pad_multiply(pad_from_row(w->ds, first - block->keys.first), pad_from_row(w->v.across, first), w->dy_turned,
                     chunk.count, block->count, t->width);
        if (t->args->dropout.threshold)
            weigh_gradients(t, block, chunk, true);
        else
            weigh_gradients(t, block, chunk, false);
        if (t->results & OF_KEYS)
            pad_add_matmul(pad_from_row(w->dv, first), pad_convert(w->rounded.across, w->scores, chunk.count),
                           w->dy.down, chunk.count, t->width, block->count);
    }
    share_expected(t, block);
    for (int first = block->keys.first; first < block->keys.end; first += KEY_CHUNK) {
        Chunk chunk = chunk_at(block, first);
        Pad ds = pad_from_row(w->ds, first - block->keys.first);

        center_gradients(t, block, chunk);
        if (t->results & OF_KEYS)
            pad_add_matmul(pad_from_row(w->dk, first), pad_convert(w->rounded.across, ds, chunk.count), w->q.down,
                           chunk.count, t->width, block->count);
        if (t->results & OF_QUERIES)
            pad_add_transposed_matmul(w->result_turned, pad_from_row(w->k.down, first),
                                      pad_convert(w->rounded.down, ds, chunk.count), t->width, block->count,
                                      chunk.count);
    }
    if (t->results & OF_QUERIES) {
        pad_scale(w->result_turned, t->width, t->args->shape.scale);
        block_end(t, block, t->args->dq);
    }
}

static void run_head(const Task *t, int head, void (*run)(const Task *, Block *))
{
    const AttentionArgs *args = t->args;
    int offsets = count_offsets(t->queries, t->keys);

    for (int i = 0; args->bias.data && i < offsets; i++) {
        t->w.bias.at[i] = *bucket_cell(t, &args->bias, i, head);
        t->w.dbias.at[i] = 0;
    }
    for (int first = t->query_part.first; first < t->query_part.end; first += QUERY_BLOCK) {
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

    for (int head = t->key_head * group; head < (t->key_head + 1) * group; head++)
        run_head(t, head, run);
}

static void forward_task(const Task *t)
{
    pad_load(pad_from_row(t->w.k.across, t->key_part.first), keys_of(t, t->args->k));
    pad_load(pad_from_row(t->w.v.down, t->key_part.first), keys_of(t, t->args->v));
    for_each_block(t, forward_block);
}

static void backward_task(const Task *t)
{
    int first = t->key_part.first, keys = t->key_part.end - first;
    Pad dk = pad_from_row(t->w.dk, first), dv = pad_from_row(t->w.dv, first);

    operand_load(t->w.k, first, keys_of(t, t->args->k));
    pad_load(pad_from_row(t->w.v.across, first), keys_of(t, t->args->v));
    if (t->results & OF_KEYS) {
        pad_clear(dk, keys);
        pad_clear(dv, keys);
    }
    for_each_block(t, backward_block);
    if (t->results & OF_KEYS) {
        pad_scale(dk, keys, t->args->shape.scale);
        pad_store(dk, keys_of(t, t->args->dk));
        pad_store(dv, keys_of(t, t->args->dv));
    }
}

static Task task_of(const AttentionArgs *args, Results results, int row, int key_head, float *memory)
{
    const int32_t *queries = args->query_rows->starts + row, *keys = args->key_rows->starts + row;
    Task t = {.args = args,
              .results = results,
              .width = (int)(args->q.columns / args->shape.heads),
              .row = row,
              .key_head = key_head,
              .first_query = queries[0],
              .queries = queries[1] - queries[0],
              .first_key = keys[0],
              .keys = row_length(args->key_rows, row)};

    t.mask = attention_mask(args->shape, t.queries, t.keys);
    g_assert(keys_seen(t.mask, 0, 1).end > 0);
    t.w = workspace_at(memory, args, t.queries, t.keys);
    return t;
}

/*
 * Gives the task a part of the tokens whose results it computes, and those of the other side that they meet. The last
 * queries have the most work, so they come first. Returns false if the part is empty.
 */
static bool take_part(Task *t, int part, int parts)
{
    int tokens = t->results == OF_QUERIES ? t->queries : t->keys;
    int size = (int)round_up((tokens + parts - 1) / parts, KEY_CHUNK);
    int first = (t->results == OF_QUERIES ? parts - 1 - part : part) * size;
    TokenRange own = range_within(first, first + size, tokens);

    t->query_part = t->results == OF_QUERIES ? own : queries_seeing(t->mask, first, size);
    t->key_part = t->results == OF_QUERIES ? keys_seen(t->mask, first, size) : own;
    t->query_part.first -= t->query_part.first % QUERY_BLOCK;
    t->key_part.first -= t->key_part.first % PAD_ROWS;
    return first < tokens;
}

static int count_threads(const AttentionArgs *args)
{
    return is_large(&args->q) ? omp_get_max_threads() : 1;
}

/* Every sum has the same order however the rows are cut, so the bits do not depend on the number of threads. */
static void for_each_task(Device *device, const AttentionArgs *args, Results results, void (*run)(const Task *))
{
    int rows = args->query_rows->count, wholes = rows * args->shape.key_heads, threads = count_threads(args);
    size_t floats = workspace_at(NULL, args, args->query_rows->longest, args->key_rows->longest).floats;
    float *memory = cpu_scratch((CpuContext *)device, omp_get_max_threads() * floats * sizeof(float));

    if (!memory || wholes == 0)
        return;

    int parts = results == OF_BOTH || threads == 1 ? 1 : (PARTS_PER_THREAD * threads + wholes - 1) / wholes;
    /* All rows of a head add to the gradient of its bias, so then one thread takes them, in order. */
#pragma omp parallel for schedule(monotonic : dynamic, args->dbias.data ? rows : 1) if (threads > 1)
    for (int i = 0; i < parts * wholes; i++) {
        Task task = task_of(args, results, i % rows, i % wholes / rows, memory + omp_get_thread_num() * floats);

        if (!is_single_query(args, task.row) && take_part(&task, i / wholes, parts))
            run(&task);
    }
}

/* Parts compute the scores and their gradient twice, which makes half as much work again. */
static bool is_quicker_in_parts(const AttentionArgs *args)
{
    int wholes = args->query_rows->count * args->shape.key_heads;

    return !args->dbias.data && args->query_rows->longest > 2 * KEY_CHUNK &&
           3 * wholes < 2 * round_up(wholes, count_threads(args));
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
        for_each_task(device, args, OF_QUERIES, forward_task);
    clear_padding(&args->y, args->query_rows);
}

void FOR_ISA(attention_backward)(Device *device, const AttentionArgs *args)
{
    if (is_quicker_in_parts(args)) {
        for_each_task(device, args, OF_QUERIES, backward_task);
        for_each_task(device, args, OF_KEYS, backward_task);
    } else {
        for_each_task(device, args, OF_BOTH, backward_task);
    }
    clear_padding(&args->dq, args->query_rows);
    clear_padding(&args->dk, args->key_rows);
    clear_padding(&args->dv, args->key_rows);
}
