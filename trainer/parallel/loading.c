/* Fills a rank's shards, through host buffers that are never larger than one weight. */
#include "trainer/parallel/parameters.h"

/* Whole rows are read, about this many floats at once. */
#define LOAD_ELEMENTS (1 << 20)

static int64_t rows_at_once(const Weight *weight)
{
    return CLAMP(LOAD_ELEMENTS / weight->columns, 1, weight->rows);
}

/* `at` counts from the start of the shard. A weight that does not train goes straight to its values. */
static void put(Parameters *p, ParamShard *param, Section section, int64_t at, float *values, int64_t count)
{
    Device *host = p->on_host.device,
           *owner = (param->sections[section] ? p->optimizer_store : p->values_store)->device;

    if (param->sections[section]) {
        owner->upload(owner, param->sections[section] + at, values, count * sizeof(float));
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

static bool load_section(Parameters *p, ParamShard *param, Section section, const Origin *origin, GError **error)
{
    const Weight *w = param->weight;
    Device *host = p->on_host.device;
    int64_t columns = w->columns, at_once = rows_at_once(w), end = param->shard.first + param->shard.count;
    g_autofree float *values = g_new(float, at_once *columns);

    for (int64_t at = param->shard.first; at < end;) {
        int64_t row = at / columns, count = MIN(end, (row + at_once) * columns) - at;
        int64_t rows = (at + count - 1) / columns + 1 - row;
        float *wanted = values + at % columns;

        if (section == SECTION_WEIGHTS
                ? !origin_read(origin, host, w, row, rows, values, error)
                : !checkpoint_read(origin->checkpoint, section, weight_saved_name(w), at, count, wanted, error))
            return false;
        put(p, param, section, at - param->shard.first, wanted, count);
        at += count;
    }
    return true;
}

/* A scale depends on elements of other ranks' shards, so every rank reads all of the weight. */
static bool load_quantized(Parameters *p, ParamShard *param, const Origin *origin, GError **error)
{
    g_autofree float *words = origin_quantize(origin, p->on_host.device, param->weight, error);

    if (words)
        put(p, param, SECTION_WEIGHTS, 0, words + param->shard.first, param->shard.count);
    return words != NULL;
}

bool parameters_load_weight(Parameters *parameters, size_t index, const Origin *origin, GError **error)
{
    ParamShard *param = &parameters->params[index];

    if (param->weight->quantization)
        return load_quantized(parameters, param, origin, error);
    if (!param_trains(param))
        return load_section(parameters, param, SECTION_WEIGHTS, origin, error);
    for (Section section = 0; section < (origin->checkpoint ? N_SECTIONS : 1); section++)
        if (!load_section(parameters, param, section, origin, error))
            return false;
    parameters_publish(parameters, param, TYPE_F32);
    return true;
}
