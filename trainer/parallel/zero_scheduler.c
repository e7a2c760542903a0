#include "trainer/parallel/zero_scheduler.h"

/* Before the first segment, one in which its weights arrive; after the last, one in which its gradients leave. */
#define SEGMENT_BEFORE (-1)

struct ZeroScheduler {
    Parameters *parameters;
    Device *device;
    Collectives *collectives;
    char *room;
    size_t room_bytes;
    ShardedArray *arrays; /* the lists of a pass's collectives, end to end */

    const AccessSchedule *schedule;
    MicroStep micro_step;
    int segment;
    int n_arrays;
    bool must_wait; /* the next boundary needs the collectives of the last */
    Mark computed;  /* at the last boundary */
};

ZeroScheduler *zero_scheduler_new(Parameters *parameters)
{
    ZeroScheduler *zero = g_new0(ZeroScheduler, 1);
    const Sharding *sharding = &parameters->sharding;
    size_t most_uses = 0;

    zero->parameters = parameters;
    for (int training = 0; training <= 1; training++) {
        const AccessSchedule *schedule = &parameters->tape->schedules[training];
        size_t bytes = access_schedule_assign_room(schedule, sharding->values, sharding->gradients);

        zero->room_bytes = MAX(zero->room_bytes, bytes);
        most_uses = MAX(most_uses, schedule->uses->len);
    }
    zero->arrays = g_new(ShardedArray, most_uses);
    return zero;
}

size_t zero_scheduler_room_bytes(const ZeroScheduler *zero)
{
    return zero->room_bytes;
}

/* A gather is waited for at the next boundary, but every segment's sum may be left to queue up. */
int zero_scheduler_depth(const ZeroScheduler *zero)
{
    return 1 + zero->parameters->tape->schedules[true].segments;
}

int64_t zero_scheduler_inbox_elements(const ZeroScheduler *zero)
{
    const AccessSchedule *training = &zero->parameters->tape->schedules[true];
    g_autofree int64_t *by_segment = g_new0(int64_t, training->segments + 1);
    int64_t most = 0;

    for (size_t i = 0; i < training->uses->len; i++) {
        const WeightAccess *use = access_schedule_use(training, i);

        by_segment[use->last_segment] +=
            use->is_gradient ? round_up(weight_elements(use->weight), MATRIX_ALIGNMENT) : 0;
        most = MAX(most, by_segment[use->last_segment]);
    }
    return MIN(most, NCCL_INBOX_ELEMENTS);
}

bool zero_scheduler_attach(ZeroScheduler *zero, Device *device, Collectives *collectives, GError **error)
{
    zero->device = device;
    zero->collectives = collectives;
    if (zero->room_bytes > 0)
        zero->room = device->allocate(device, zero->room_bytes, error);
    return zero->room_bytes == 0 || zero->room;
}

void zero_scheduler_free(ZeroScheduler *zero)
{
    if (zero->room)
        zero->device->release(zero->device, zero->room, zero->room_bytes);
    g_free(zero->arrays);
    g_free(zero);
}

void zero_scheduler_begin(ZeroScheduler *zero, bool training, MicroStep micro_step)
{
    const Sharding *sharding = &zero->parameters->sharding;

    /* Values that the device has updated must be on the host before they are fetched from there. */
    if (sharding->values_on_host && !sharding->optimizer_on_host)
        offload_synchronize(zero->parameters->copier);
    zero->schedule = &zero->parameters->tape->schedules[training];
    zero->micro_step = micro_step;
    zero->segment = SEGMENT_BEFORE - 1;
    zero->n_arrays = 0;
}

bool zero_scheduler_must_wait(const ZeroScheduler *zero)
{
    return zero->must_wait && !zero->collectives->is_on_stream;
}

bool zero_scheduler_has_started(const ZeroScheduler *zero)
{
    return zero->segment > SEGMENT_BEFORE;
}

bool zero_scheduler_has_ended(const ZeroScheduler *zero)
{
    return zero->segment > zero->schedule->segments;
}

static DeviceRow own_shard(const ZeroScheduler *zero, const ParamShard *param, const Matrix *whole)
{
    return device_row(zero->device, matrix_at(whole, 0, param->shard.first), whole->type, param->shard.count);
}

static void list(ZeroScheduler *zero, const ParamShard *param, const Matrix *whole)
{
    zero->arrays[zero->n_arrays++] =
        (ShardedArray){whole->data, whole->rows * whole->columns, type_bytes(whole->type), param_block(param)};
}

static void fetch_values(ZeroScheduler *zero, ParamShard *param, const WeightAccess *use)
{
    Parameters *p = zero->parameters;
    Matrix *whole = &param->weight->values[use->type];

    if (p->sharding.values) {
        whole->data = zero->room + use->offset;
        offload_copy_async(
            p->copier, own_shard(zero, param, whole),
            device_row(p->values_store->device, param->values[use->type], use->type, param->shard.count));
    } else if (!param->is_stale[use->type]) {
        return;
    }
    param->is_stale[use->type] = false;
    list(zero, param, whole);
    zero->must_wait = true;
}

/* Sharded gradients are summed in every pass, since the rank has nowhere to accumulate them whole. */
static bool pass_sums_gradients(const ZeroScheduler *zero)
{
    return zero->parameters->sharding.gradients || zero->micro_step.is_last;
}

static bool sums_are_moved(const ZeroScheduler *zero)
{
    const Sharding *sharding = &zero->parameters->sharding;

    return sharding->gradients || sharding->optimizer_on_host;
}

static void open_gradient(ZeroScheduler *zero, ParamShard *param, const WeightAccess *use)
{
    Matrix *whole = &param->weight->gradient;

    if (zero->parameters->sharding.gradients)
        whole->data = zero->room + use->offset;
    if (zero->parameters->sharding.gradients || zero->micro_step.is_first)
        whole->accumulate = false;
}

static void send_gradient(ZeroScheduler *zero, ParamShard *param, const WeightAccess *use)
{
    const Matrix *whole = &param->weight->gradient;

    if (!whole->accumulate)
        zero->device->zero(zero->device, whole->data, weight_elements(param->weight) * sizeof(float));
    list(zero, param, whole);
    zero->must_wait |= sums_are_moved(zero);
}

static void keep_sum(ZeroScheduler *zero, ParamShard *param, const WeightAccess *use)
{
    Parameters *p = zero->parameters;
    DeviceRow kept = device_row(p->optimizer_store->device, param->gradient, TYPE_F32, param->shard.count);

    kept.row.accumulate = p->sharding.gradients && !zero->micro_step.is_first;
    offload_copy_async(p->copier, kept, own_shard(zero, param, &param->weight->gradient));
}

typedef enum {
    VALUES_FIRST_READ,
    GRADIENTS_FIRST_WRITTEN,
    GRADIENTS_LAST_WRITTEN,
} Occasion;

typedef struct {
    const ShardedArray *arrays;
    int count;
} Listed;

static Listed for_each_use(ZeroScheduler *zero, Occasion occasion, int segment,
                           void (*act)(ZeroScheduler *, ParamShard *, const WeightAccess *))
{
    int first = zero->n_arrays;

    for (size_t i = 0; i < zero->schedule->uses->len; i++) {
        const WeightAccess *use = access_schedule_use(zero->schedule, i);

        if (use->is_gradient == (occasion != VALUES_FIRST_READ) &&
            (occasion == GRADIENTS_LAST_WRITTEN ? use->last_segment : use->first_segment) == segment)
            act(zero, &zero->parameters->params[use->weight->index], use);
    }
    return (Listed){zero->arrays + first, zero->n_arrays - first};
}

static void sum_gradients(ZeroScheduler *zero, Listed gradients)
{
    Collectives *collectives = zero->collectives;
    const ShardedArray *last = &gradients.arrays[gradients.count - 1];
    float *first = gradients.arrays[0].data;

    if (zero->parameters->sharding.optimizer)
        collectives->reduce_scatter(collectives, gradients.arrays, gradients.count);
    else
        collectives->all_reduce(collectives, first, (float *)last->data + last->elements - first);
}

static void order_if(const ZeroScheduler *zero, bool is_needed, Stream stream, Stream leader)
{
    if (is_needed)
        stream_follow(zero->device->streams, stream, leader);
}

/* The host runs ahead, so what goes out does so while the segment that was queued since the last boundary is computed.
 */
static void keep_sums(ZeroScheduler *zero, int segment)
{
    const Sharding *sharding = &zero->parameters->sharding;
    Streams *streams = zero->device->streams;

    if (sharding->optimizer_on_host)
        streams->follow(streams, STREAM_OUT, zero->computed);
    order_if(zero, sharding->optimizer_on_host, STREAM_OUT, STREAM_PEERS);
    for_each_use(zero, GRADIENTS_LAST_WRITTEN, segment, keep_sum);
    /* Their room is about to be used again. */
    order_if(zero, sharding->optimizer_on_host && sharding->gradients, STREAM_COMPUTE, STREAM_OUT);
}

static int gather_values(ZeroScheduler *zero, int segment)
{
    bool come_from_host = zero->parameters->sharding.values_on_host;

    order_if(zero, come_from_host, STREAM_IN, STREAM_COMPUTE);

    Listed values = for_each_use(zero, VALUES_FIRST_READ, segment, fetch_values);
    if (values.count == 0)
        return 0;
    order_if(zero, come_from_host, STREAM_PEERS, STREAM_IN);
    zero->collectives->all_gather(zero->collectives, values.arrays, values.count);
    return 1;
}

int zero_scheduler_cross_boundary(ZeroScheduler *zero)
{
    const Parameters *p = zero->parameters;
    int segment = ++zero->segment;
    bool sums = pass_sums_gradients(zero);

    order_if(zero, zero->must_wait && zero->collectives->is_on_stream, STREAM_COMPUTE, STREAM_PEERS);
    order_if(zero, p->copier != NULL, STREAM_COMPUTE, STREAM_IN);
    zero->must_wait = false;
    if (sums && sums_are_moved(zero))
        keep_sums(zero, segment - 2);
    for_each_use(zero, GRADIENTS_FIRST_WRITTEN, segment, open_gradient);

    int gathers = gather_values(zero, segment + 1);
    Listed gradients = sums ? for_each_use(zero, GRADIENTS_LAST_WRITTEN, segment - 1, send_gradient) : (Listed){0};
    if (gradients.count > 0)
        sum_gradients(zero, gradients);
    if (p->sharding.optimizer_on_host)
        zero->computed = zero->device->streams->mark(zero->device->streams, STREAM_COMPUTE);
    return gathers + (gradients.count > 0);
}
