#include "trainer/parallel/zero_scheduler.h"

/* Before the first leg, one in which its weights arrive; after the last, one in which its gradients leave. */
#define LEG_BEFORE (-1)

struct ZeroScheduler {
    Parameters *parameters;
    Device *device;
    Collectives *collectives;
    char *room;
    size_t room_bytes;
    ShardedArray *arrays; /* the lists of a pass's collectives, end to end */

    const AccessSchedule *access_schedule;
    Turn turn;
    int leg;
    int n_arrays;
    bool must_wait; /* the next edge needs the collectives of the last */
    Mark computed;  /* at the last edge */
};

ZeroScheduler *zero_scheduler_new(Parameters *parameters)
{
    ZeroScheduler *traffic = g_new0(ZeroScheduler, 1);
    const Sharding *sharding = &parameters->sharding;
    size_t most_uses = 0;

    traffic->parameters = parameters;
    for (int training = 0; training <= 1; training++) {
        const AccessSchedule *access_schedule = &parameters->tape->itineraries[training];
        size_t bytes = access_schedule_assign_room(access_schedule, sharding->values, sharding->gradients);

        traffic->room_bytes = MAX(traffic->room_bytes, bytes);
        most_uses = MAX(most_uses, access_schedule->uses->len);
    }
    traffic->arrays = g_new(ShardedArray, most_uses);
    return traffic;
}

size_t zero_scheduler_room_bytes(const ZeroScheduler *traffic)
{
    return traffic->room_bytes;
}

/* A gather is waited for at the next edge, but every leg's sum may be left to queue up. */
int zero_scheduler_depth(const ZeroScheduler *traffic)
{
    return 1 + traffic->parameters->tape->itineraries[true].legs;
}

int64_t zero_scheduler_inbox_elements(const ZeroScheduler *traffic)
{
    const AccessSchedule *training = &traffic->parameters->tape->itineraries[true];
    g_autofree int64_t *by_leg = g_new0(int64_t, training->legs + 1);
    int64_t most = 0;

    for (size_t i = 0; i < training->uses->len; i++) {
        const Use *use = access_schedule_use(training, i);

        by_leg[use->last_leg] += use->is_gradient ? round_up(weight_elements(use->weight), MATRIX_ALIGNMENT) : 0;
        most = MAX(most, by_leg[use->last_leg]);
    }
    return MIN(most, NCCL_INBOX_ELEMENTS);
}

bool zero_scheduler_attach(ZeroScheduler *traffic, Device *device, Collectives *collectives, GError **error)
{
    traffic->device = device;
    traffic->collectives = collectives;
    if (traffic->room_bytes > 0)
        traffic->room = device->allocate(device, traffic->room_bytes, error);
    return traffic->room_bytes == 0 || traffic->room;
}

void zero_scheduler_free(ZeroScheduler *traffic)
{
    if (traffic->room)
        traffic->device->release(traffic->device, traffic->room, traffic->room_bytes);
    g_free(traffic->arrays);
    g_free(traffic);
}

void zero_scheduler_begin(ZeroScheduler *traffic, bool training, Turn turn)
{
    const Sharding *sharding = &traffic->parameters->sharding;

    /* Values that the device has updated must be on the host before they are fetched from there. */
    if (sharding->values_on_host && !sharding->optimizer_on_host)
        offload_synchronize(traffic->parameters->copier);
    traffic->access_schedule = &traffic->parameters->tape->itineraries[training];
    traffic->turn = turn;
    traffic->leg = LEG_BEFORE - 1;
    traffic->n_arrays = 0;
}

bool zero_scheduler_must_wait(const ZeroScheduler *traffic)
{
    return traffic->must_wait && !traffic->collectives->is_on_stream;
}

bool zero_scheduler_has_started(const ZeroScheduler *traffic)
{
    return traffic->leg > LEG_BEFORE;
}

bool zero_scheduler_has_ended(const ZeroScheduler *traffic)
{
    return traffic->leg > traffic->access_schedule->legs;
}

static Located own_shard(const ZeroScheduler *traffic, const ParamShard *h, const Matrix *whole)
{
    return located(traffic->device, matrix_at(whole, 0, h->shard.first), whole->type, h->shard.count);
}

static void list(ZeroScheduler *traffic, const Matrix *whole)
{
    traffic->arrays[traffic->n_arrays++] =
        (ShardedArray){whole->data, whole->rows * whole->columns, type_bytes(whole->type)};
}

static void fetch_values(ZeroScheduler *traffic, ParamShard *h, const Use *use)
{
    Parameters *p = traffic->parameters;
    Matrix *whole = &h->weight->values[use->type];

    if (p->sharding.values) {
        whole->data = traffic->room + use->offset;
        offload_copy_async(p->copier, own_shard(traffic, h, whole),
                           located(p->values_store->device, h->values[use->type], use->type, h->shard.count));
    } else if (!h->is_stale[use->type]) {
        return;
    }
    h->is_stale[use->type] = false;
    list(traffic, whole);
    traffic->must_wait = true;
}

/* Sharded gradients are summed in every pass, since the rank has nowhere to accumulate them whole. */
static bool pass_sums_gradients(const ZeroScheduler *traffic)
{
    return traffic->parameters->sharding.gradients || traffic->turn.is_last;
}

static bool sums_are_moved(const ZeroScheduler *traffic)
{
    const Sharding *sharding = &traffic->parameters->sharding;

    return sharding->gradients || sharding->optimizer_on_host;
}

static void open_gradient(ZeroScheduler *traffic, ParamShard *h, const Use *use)
{
    Matrix *whole = &h->weight->gradient;

    if (traffic->parameters->sharding.gradients)
        whole->data = traffic->room + use->offset;
    if (traffic->parameters->sharding.gradients || traffic->turn.is_first)
        whole->accumulate = false;
}

static void send_gradient(ZeroScheduler *traffic, ParamShard *h, const Use *use)
{
    const Matrix *whole = &h->weight->gradient;

    if (!whole->accumulate)
        traffic->device->zero(traffic->device, whole->data, weight_elements(h->weight) * sizeof(float));
    list(traffic, whole);
    traffic->must_wait |= sums_are_moved(traffic);
}

static void keep_sum(ZeroScheduler *traffic, ParamShard *h, const Use *use)
{
    Parameters *p = traffic->parameters;
    Located kept = located(p->optimizer_store->device, h->gradient, TYPE_F32, h->shard.count);

    kept.row.accumulate = p->sharding.gradients && !traffic->turn.is_first;
    offload_copy_async(p->copier, kept, own_shard(traffic, h, &h->weight->gradient));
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

static Listed for_each_use(ZeroScheduler *traffic, Occasion occasion, int leg,
                           void (*act)(ZeroScheduler *, ParamShard *, const Use *))
{
    int first = traffic->n_arrays;

    for (size_t i = 0; i < traffic->access_schedule->uses->len; i++) {
        const Use *use = access_schedule_use(traffic->access_schedule, i);

        if (use->is_gradient == (occasion != VALUES_FIRST_READ) &&
            (occasion == GRADIENTS_LAST_WRITTEN ? use->last_leg : use->first_leg) == leg)
            act(traffic, &traffic->parameters->holdings[use->weight->index], use);
    }
    return (Listed){traffic->arrays + first, traffic->n_arrays - first};
}

static void sum_gradients(ZeroScheduler *traffic, Listed gradients)
{
    Collectives *collectives = traffic->collectives;
    const ShardedArray *last = &gradients.arrays[gradients.count - 1];
    float *first = gradients.arrays[0].data;

    if (traffic->parameters->sharding.optimizer)
        collectives->reduce_scatter(collectives, gradients.arrays, gradients.count);
    else
        collectives->all_reduce(collectives, first, (float *)last->data + last->elements - first);
}

static void order_if(const ZeroScheduler *traffic, bool is_needed, Stream stream, Stream leader)
{
    if (is_needed)
        stream_follow(traffic->device->streams, stream, leader);
}

/* The host runs ahead, so what goes out does so while the leg that was queued since the last edge is computed. */
static void keep_sums(ZeroScheduler *traffic, int leg)
{
    const Sharding *sharding = &traffic->parameters->sharding;
    Streams *streams = traffic->device->streams;

    if (sharding->optimizer_on_host)
        streams->follow(streams, STREAM_OUT, traffic->computed);
    order_if(traffic, sharding->optimizer_on_host, STREAM_OUT, STREAM_PEERS);
    for_each_use(traffic, GRADIENTS_LAST_WRITTEN, leg, keep_sum);
    /* Their room is about to be used again. */
    order_if(traffic, sharding->optimizer_on_host && sharding->gradients, STREAM_COMPUTE, STREAM_OUT);
}

static int gather_values(ZeroScheduler *traffic, int leg)
{
    bool come_from_host = traffic->parameters->sharding.values_on_host;

    order_if(traffic, come_from_host, STREAM_IN, STREAM_COMPUTE);

    Listed values = for_each_use(traffic, VALUES_FIRST_READ, leg, fetch_values);
    if (values.count == 0)
        return 0;
    order_if(traffic, come_from_host, STREAM_PEERS, STREAM_IN);
    traffic->collectives->all_gather(traffic->collectives, values.arrays, values.count);
    return 1;
}

int zero_scheduler_cross_edge(ZeroScheduler *traffic)
{
    const Parameters *p = traffic->parameters;
    int leg = ++traffic->leg;
    bool sums = pass_sums_gradients(traffic);

    order_if(traffic, traffic->must_wait && traffic->collectives->is_on_stream, STREAM_COMPUTE, STREAM_PEERS);
    order_if(traffic, p->copier != NULL, STREAM_COMPUTE, STREAM_IN);
    traffic->must_wait = false;
    if (sums && sums_are_moved(traffic))
        keep_sums(traffic, leg - 2);
    for_each_use(traffic, GRADIENTS_FIRST_WRITTEN, leg, open_gradient);

    int gathers = gather_values(traffic, leg + 1);
    Listed gradients = sums ? for_each_use(traffic, GRADIENTS_LAST_WRITTEN, leg - 1, send_gradient) : (Listed){0};
    if (gradients.count > 0)
        sum_gradients(traffic, gradients);
    if (p->sharding.optimizer_on_host)
        traffic->computed = traffic->device->streams->mark(traffic->device->streams, STREAM_COMPUTE);
    return gathers + (gradients.count > 0);
}
