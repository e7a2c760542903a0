/*
 * Attention for rows with one query, as when text is generated. A lane for each query would leave the vectors empty, so
 * they run along a head instead. Memory sets the speed, so a task takes many heads, and reads the cache where it lies,
 * from one end to the other.
 */
#include "trainer/device/attention_mask.h"
#include "trainer/device/cpu/kernels/kernels.h"

#define KEY_CHUNK 32
#define MOST_HEADS 32
#define KEYS_AHEAD 2

/* Some heads of one row's query, and their results over the keys so far. */
typedef struct {
    const AttentionArgs *args;
    int first_head, heads;
    Matrix k, v;                 /* the tokens that the query sees, and the columns of these heads */
    int key_columns[MOST_HEADS]; /* where each one's are, within those */
    float largest[MOST_HEADS], sum[MOST_HEADS];
    _Alignas(LINE_BYTES) float q[SPAN], y[SPAN], scores[MOST_HEADS][KEY_CHUNK];
} Task;

/* The query is at the place of the last key. */
static void add_bias(Task *t, int64_t key, int place)
{
    const Buckets *buckets = &t->args->buckets;
    int bucket = buckets->of_offset[buckets->reach + MAX(key - (t->k.rows - 1), -buckets->reach)];
    const float *bias = matrix_at(&t->args->bias, bucket, t->first_head);

    for (int head = 0; head < t->heads; head++)
        t->scores[head][place] += bias[head];
}

SCALAR void compute_scores(Task *t, int width, int64_t first, int count)
{
    float buffer[SPAN];

    for (int j = 0; j < count; j++) {
        const float *keys = span_load(&t->k, first + j, 0, t->k.columns, buffer);

        span_prefetch(&t->k, first + j + KEYS_AHEAD, 0, t->k.columns);
        span_prefetch(&t->v, first + j, 0, t->v.columns);
        for (int head = 0; head < t->heads; head++) {
            const float *q = t->q + (size_t)head * width, *k = keys + t->key_columns[head];
            float product = 0;

#pragma omp simd reduction(+ : product)
            for (int i = 0; i < width; i++)
                product += q[i] * k[i];
            t->scores[head][j] = product * t->args->shape.scale;
        }
        if (t->args->bias.data)
            add_bias(t, first + j, j);
    }
}

/* What was summed under a smaller maximum shrinks to match. */
SCALAR void add_values(Task *t, int width, int head, int64_t first, int count)
{
    float largest = span_max(t->scores[head], count, t->largest[head]);
    float shrinkage = scalar_exp(t->largest[head] - largest), buffer[MAX_HEAD_WIDTH], y[MAX_HEAD_WIDTH];

    t->largest[head] = largest;
    t->sum[head] = t->sum[head] * shrinkage + span_exp(t->scores[head], count, largest);
    for (int i = 0; i < width; i++)
        y[i] = t->y[head * width + i] * shrinkage;
    for (int j = 0; j < count; j++) {
        const float *v = span_load(&t->v, first + j, t->key_columns[head], width, buffer);

        for (int i = 0; i < width; i++)
            y[i] += t->scores[head][j] * v[i];
    }
    memcpy(t->y + (size_t)head * width, y, width * sizeof(float));
}

SCALAR void attend(Task *t, int width)
{
    for (int64_t first = 0; first < t->k.rows; first += KEY_CHUNK) {
        int count = (int)MIN(KEY_CHUNK, t->k.rows - first);

        compute_scores(t, width, first, count);
        for (int head = 0; head < t->heads; head++)
            add_values(t, width, head, first, count);
    }
    for (int head = 0; head < t->heads; head++)
        for (int i = 0; i < width; i++)
            t->y[head * width + i] /= t->sum[head];
}

static void run_task(const AttentionArgs *args, int row, int first_head, int heads)
{
    int width = (int)(args->q.columns / args->shape.heads), group = args->shape.heads / args->shape.key_heads;
    int64_t token = args->query_rows->starts[row], first_column = (int64_t)first_head * width;
    TokenRange seen = keys_seen(attention_mask(args->shape, 1, row_length(args->key_rows, row)), 0, 1);
    int64_t first_key = args->key_rows->starts[row] + seen.first, keys = seen.end - seen.first;
    Task t = {args, first_head, heads};

    for (int head = 0; head < heads; head++) {
        t.key_columns[head] = ((first_head + head) / group - first_head / group) * width;
        t.largest[head] = -INFINITY;
    }

    int64_t first_key_column = (int64_t)(first_head / group) * width, key_columns = t.key_columns[heads - 1] + width;

    t.k = matrix_columns(matrix_rows(args->k, first_key, keys), first_key_column, key_columns);
    t.v = matrix_columns(matrix_rows(args->v, first_key, keys), first_key_column, key_columns);
    span_prefetch(&t.k, 0, 0, key_columns);
    span_copy(&args->q, token, first_column, (int64_t)heads * width, t.q);
    /* With the commonest widths known to the compiler, the sums stay in registers. */
    if (width == 64)
        attend(&t, 64);
    else if (width == 96)
        attend(&t, 96);
    else if (width == 128)
        attend(&t, 128);
    else if (width == 256)
        attend(&t, 256);
    else
        attend(&t, width);
    span_store(&args->y, token, first_column, (int64_t)heads * width, t.y);
}

/* A few rows are cut into enough tasks for all threads. A head's result is the same in any task. */
void FOR_ISA(attend_single_queries)(const AttentionArgs *args)
{
    int rows = args->query_rows->count, heads = args->shape.heads, width = (int)(args->q.columns / heads);
    int wanted_parts = (omp_get_max_threads() + rows - 1) / rows;
    int part_heads = MIN(MIN(MOST_HEADS, SPAN / width), (heads + wanted_parts - 1) / wanted_parts);
    int parts = (heads + part_heads - 1) / part_heads;

    g_assert(!args->dropout.threshold && !args->stats);
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < rows * parts; i++)
        if (is_single_query(args, i / parts))
            run_task(args, i / parts, i % parts * part_heads, MIN(part_heads, heads - i % parts * part_heads));
}
