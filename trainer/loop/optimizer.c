#include "trainer/loop/optimizer.h"

#include <math.h>

/* As in torch.nn.utils.clip_grad_norm_. */
#define CLIP_EPSILON 1e-6

double optimizer_gradient_squares(Parameters *p)
{
    Device *device = p->optimizer_store->device;
    Floats *gradients = p->lists.gradients;
    int count = 0;
    double squares;

    offload_synchronize(p->copier);
    device->zero(device, p->squares, sizeof squares);
    for (size_t i = 0; i < p->model->weights->len; i++) {
        const ParamShard *h = &p->holdings[i];
        Shard own = shard_of(weight_elements(h->weight), p->sharding.rank, p->sharding.world_size);

        if (h->gradient)
            gradients[count++] = (Floats){h->gradient + (own.first - h->shard.first), own.count};
    }
    device->kernels->sum_squares(device, gradients, count, p->squares);
    device->download(device, &squares, p->squares, sizeof squares);
    return squares;
}

static AdamwArgs update_of(const Parameters *p, const ParamShard *h, AdamwArgs update)
{
    NumberType type = p->tape->compute_type;

    update.weights = h->sections[SECTION_WEIGHTS];
    update.exp_avg = h->sections[SECTION_EXP_AVG];
    update.exp_avg_sq = h->sections[SECTION_EXP_AVG_SQ];
    update.gradients = h->gradient;
    update.count = h->shard.count;
    if (type != TYPE_F32 && p->values_store == p->optimizer_store)
        update.rounded = matrix_dense(h->values[type], type, 1, h->shard.count);
    return update;
}

/* A GPU takes them all at once. The host takes one, which can then travel to the GPU during the next. */
static void run_updates(Parameters *p, ParamShard *const *holdings, const AdamwArgs *updates, int count)
{
    Device *device = p->optimizer_store->device;
    int at_once = device_is_host(device) ? 1 : count;

    if (device->streams)
        device->streams->follow(device->streams, STREAM_COMPUTE, p->snapshot_taken);
    for (int first = 0; first < count; first += at_once) {
        device->kernels->adamw(device, updates + first, at_once);
        for (int i = first; i < first + at_once; i++)
            parameters_publish(p, holdings[i], updates[i].rounded.type);
    }
}

void optimizer_update(Parameters *parameters, const TrainArgs *args, int64_t updates, double learning_rate,
                      double gradient_norm, double loss_scale)
{
    double t = (double)updates + 1;
    double clipping = args->max_grad_norm > 0 ? MIN(1, args->max_grad_norm / (gradient_norm + CLIP_EPSILON)) : 1;
    AdamwArgs update = {
        .gradient_scale = clipping / loss_scale,
        .step_size = learning_rate / (1 - pow(args->adam_beta1, t)),
        .deviation_scale = 1 / sqrt(1 - pow(args->adam_beta2, t)),
        .avg_rate = 1 - args->adam_beta1,
        .avg_sq_rate = 1 - args->adam_beta2,
        .epsilon = args->adam_epsilon,
    };
    ParamShard **holdings = parameters->lists.holdings;
    AdamwArgs *list = parameters->lists.updates;
    int count = 0;

    for (size_t i = 0; i < parameters->model->weights->len; i++) {
        ParamShard *h = &parameters->holdings[i];
        double decay = weight_is_spared_decay(h->weight) && !args->decays_every_parameter ? 0 : args->weight_decay;

        update.retention = args->decays_through_gradient ? 1 : 1 - learning_rate * decay;
        update.l2_penalty = args->decays_through_gradient ? decay : 0;
        if (h->gradient) {
            holdings[count] = h;
            list[count++] = update_of(parameters, h, update);
        }
    }
    run_updates(parameters, holdings, list, count);
}
