#include "trainer/parallel/parameters.h"

#include "trainer/ops/quantized.h"
#include "trainer/parallel/moments.h"

/* Where a store that is only measured seems to be; NULL would read as missing. */
#define NOWHERE MATRIX_ALIGNMENT

static void *take(ParamStore *store, int64_t count, size_t element_bytes)
{
    uintptr_t address = ((uintptr_t)store->base ?: NOWHERE) + store->bytes;

    store->bytes += round_up(count * (int64_t)element_bytes, MATRIX_ALIGNMENT);
    return (void *)address;
}

static Matrix whole_matrix(Parameters *p, const Weight *w, NumberType type, bool is_sharded)
{
    void *data = is_sharded ? NULL : take(&p->on_device, weight_held_elements(w), type_bytes(type));

    return w->quantization ? matrix_dense(data, type, 1, weight_held_elements(w))
                           : matrix_dense(data, type, w->rows, w->columns);
}

static void lay_out_values(Parameters *p, ParamShard *param, NumberType type)
{
    Matrix *whole = &param->weight->values[type];

    *whole = whole_matrix(p, param->weight, type, p->sharding.values);
    param->values[type] = whole->data ? matrix_at(whole, 0, param->shard.first)
                                      : take(p->values_store, param->shard.count, type_bytes(type));
}

static void lay_out_weight(Parameters *p, ParamShard *param)
{
    for (NumberType type = 0; type < N_NUMBER_TYPES; type++)
        if (param->is_read_as[type])
            lay_out_values(p, param, type);
    for (Section section = 0; p->trains && weight_trains(param->weight) && section < N_SECTIONS; section++) {
        bool is_shared =
            section == SECTION_WEIGHTS && param->is_read_as[TYPE_F32] && p->optimizer_store == p->values_store;

        if (is_shared)
            param->sections[section] = param->values[TYPE_F32];
        else if (section_is_used(section, param->has_8bit_moments))
            param->sections[section] = take(p->optimizer_store, section_bytes(section, param->shard.count), 1);
    }
}

static void lay_out_gradient(Parameters *p, const WeightAccess *use)
{
    ParamShard *param = &p->params[use->weight->index];
    Matrix *whole = &param->weight->gradient;
    IdleRange range = {p->on_device.bytes,
                       .until_segment = p->sharding.gradients ? use->last_segment : use->first_segment};

    *whole = whole_matrix(p, param->weight, TYPE_F32, p->sharding.gradients);
    param->gradient = whole->data && p->optimizer_store == &p->on_device
                          ? matrix_at(whole, 0, param->shard.first)
                          : take(p->optimizer_store, param->shard.count, sizeof(float));
    range.end = p->on_device.bytes;
    g_array_append_val(p->idle_ranges, range);
}

/* Whole gradients that one segment completes lie side by side, so that one sum covers them. */
static void lay_out(Parameters *p)
{
    const AccessSchedule *training = &p->tape->schedules[true];

    p->on_device.bytes = p->on_host.bytes = 0;
    g_array_set_size(p->idle_ranges, 0);
    for (size_t i = 0; i < p->model->weights->len; i++)
        lay_out_weight(p, &p->params[i]);
    for (int segment = 0; segment < training->segments; segment++)
        for (size_t i = 0; i < training->uses->len; i++) {
            const WeightAccess *use = access_schedule_use(training, i);

            if (use->is_gradient && use->last_segment == segment)
                lay_out_gradient(p, use);
        }
    p->squares = take(p->optimizer_store, 1, sizeof(double));
}

static void note_readings(Parameters *p, const AccessSchedule *access_schedule)
{
    for (size_t i = 0; i < access_schedule->uses->len; i++) {
        const WeightAccess *use = access_schedule_use(access_schedule, i);

        if (!use->is_gradient)
            p->params[use->weight->index].is_read_as[use->type] = true;
    }
}

Parameters *parameters_new(const Model *model, const Tape *tape, Sharding sharding)
{
    Parameters *p = g_new(Parameters, 1);

    *p = (Parameters){.model = model,
                      .tape = tape,
                      .sharding = sharding,
                      .trains = tape->schedules[true].segments > 0,
                      .params = g_new0(ParamShard, model->weights->len),
                      .idle_ranges = g_array_new(FALSE, FALSE, sizeof(IdleRange)),
                      .optimizer_store = sharding.optimizer_on_host ? &p->on_host : &p->on_device,
                      .values_store = sharding.values_on_host ? &p->on_host : &p->on_device};
    for (size_t i = 0; i < model->weights->len; i++) {
        Weight *w = model_weight(model, i);
        bool is_sharded = p->trains && weight_trains(w) ? sharding.optimizer : sharding.values;
        int64_t elements = weight_held_elements(w);
        ParamShard *param = &p->params[i];

        *param = (ParamShard){w, {0, elements}, moments_are_8bit(w, sharding.optim)};
        if (is_sharded)
            param->shard = shard_of_blocks(elements, param_block(param), sharding.rank, sharding.world_size);
    }
    p->lists.gradients = g_new(Floats, model->weights->len);
    p->lists.params = g_new(ParamShard *, model->weights->len);
    p->lists.updates = g_new(AdamwArgs, model->weights->len);
    note_readings(p, &tape->schedules[false]);
    note_readings(p, &tape->schedules[true]);
    lay_out(p);
    return p;
}

/* A ring as large as a weight is plenty for a small model. */
size_t parameters_ring_bytes(const Parameters *parameters)
{
    size_t largest = 0;

    for (size_t i = 0; parameters->on_host.bytes > 0 && i < parameters->model->weights->len; i++)
        largest = MAX(largest, parameters->params[i].shard.count * sizeof(float));
    return MIN(largest, OFFLOAD_RING_BYTES);
}

bool parameters_attach(Parameters *p, Device *device, GError **error)
{
    p->on_device.device = device;
    p->on_host.device = device->host;
    if (p->on_device.bytes > 0 && !(p->on_device.base = device->allocate(device, p->on_device.bytes, error)))
        return false;
    if (p->on_host.bytes > 0) {
        p->on_host.base = device->streams->allocate_pinned(device->streams, p->on_host.bytes, error);
        p->copier = p->on_host.base ? offload_copier_new(device, parameters_ring_bytes(p), error) : NULL;
        if (!p->copier)
            return false;
    }
    lay_out(p);
    return true;
}

void parameters_free(Parameters *p)
{
    Device *device = p->on_device.device;

    g_clear_pointer(&p->copier, offload_copier_free);
    if (p->on_device.base)
        device->release(device, p->on_device.base, p->on_device.bytes);
    if (p->on_host.base)
        device->streams->release_pinned(device->streams, p->on_host.base);
    if (p->snapshot.base)
        device->streams->release_pinned(device->streams, p->snapshot.base);
    g_free(p->params);
    g_array_unref(p->idle_ranges);
    g_free(p->lists.gradients);
    g_free(p->lists.params);
    g_free(p->lists.updates);
    g_free(p);
}

void parameters_publish(Parameters *p, ParamShard *param, NumberType done)
{
    DeviceRow weights =
        device_row(p->optimizer_store->device, param->sections[SECTION_WEIGHTS], TYPE_F32, param->shard.count);

    if (p->sharding.values_on_host && !p->sharding.optimizer_on_host)
        stream_follow(weights.device->streams, STREAM_OUT, STREAM_COMPUTE);
    for (NumberType type = 0; type < N_NUMBER_TYPES; type++) {
        bool is_current = type == TYPE_F32 ? p->optimizer_store == p->values_store : type == done;

        if (param->is_read_as[type] && !is_current)
            offload_copy_async(
                p->copier, device_row(p->values_store->device, param->values[type], type, param->shard.count), weights);
        param->is_stale[type] = p->sharding.optimizer;
    }
}
