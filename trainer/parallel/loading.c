/* Fills a rank's shards, through host buffers that are never larger than one weight. */
#include "trainer/parallel/moments.h"

/* Whole rows are read, about this many floats at once. */
#define LOAD_ELEMENTS (1 << 20)

static int64_t rows_at_once(const Weight *weight)
{
    return CLAMP(LOAD_ELEMENTS / weight->columns, 1, weight->rows);
}

/* `at` counts from the start of the shard. A weight that does not train goes straight to its values. */
static void put(Parameters *p, ParamShard *param, int64_t at, float *values, int64_t count)
{
    Device *host = p->on_host.device, *owner = (param_trains(param) ? p->optimizer_store : p->values_store)->device;

    if (param_trains(param)) {
        owner->upload(owner, (float *)param->sections[SECTION_WEIGHTS] + at, values, count * sizeof(float));
        return;
    }
    for (NumberType type = 0; type < N_NUMBER_TYPES; type++) {
        if (!param->is_read_as[type])
            continue;

        size_t bytes = count * type_bytes(type);
        g_autofree void *rounded = type == TYPE_F32 ? NULL : g_malloc(bytes);

        if (rounded)
            host->kernels->copy(
                host, &(CopyArgs){matrix_dense(values, TYPE_F32, 1, count), matrix_dense(rounded, type, 1, count)});
        owner->upload(owner, (char *)param->values[type] + at * type_bytes(type), rounded ?: values, bytes);
    }
}

static bool load_shard(Parameters *p, ParamShard *param, const Origin *origin, GError **error)
{
    const Weight *w = param->weight;
    Device *host = p->on_host.device;
    int64_t columns = w->columns, at_once = rows_at_once(w), end = param->shard.first + param->shard.count;
    g_autofree float *values = g_new(float, at_once *columns);

    for (int64_t at = param->shard.first; at < end;) {
        int64_t row = at / columns, count = MIN(end, (row + at_once) * columns) - at;
        int64_t rows = (at + count - 1) / columns + 1 - row;

        if (!origin_read(origin, host, w, row, rows, values, error))
            return false;
        put(p, param, at - param->shard.first, values + at % columns, count);
        at += count;
    }
    return true;
}

/* A scale depends on elements of other ranks' shards, so every rank reads all of the weight. */
static bool load_quantized(Parameters *p, ParamShard *param, const Origin *origin, GError **error)
{
    g_autofree float *words = origin_quantize(origin, p->on_host.device, param->weight, error);

    if (words)
        put(p, param, 0, words + param->shard.first, param->shard.count);
    return words != NULL;
}

bool parameters_load_weight(Parameters *parameters, size_t index, const Origin *origin, GError **error)
{
    ParamShard *param = &parameters->params[index];

    if (param->weight->quantization)
        return load_quantized(parameters, param, origin, error);
    if (!param_trains(param))
        return load_shard(parameters, param, origin, error);
    if (!load_shard(parameters, param, origin, error) ||
        (origin->checkpoint && !moments_load(parameters, param, origin->checkpoint, error)))
        return false;
    parameters_publish(parameters, param, TYPE_F32);
    return true;
}
