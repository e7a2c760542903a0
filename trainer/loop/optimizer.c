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
        const ParamShard *param = &p->params[i];
        Shard own = param_share(param, p->sharding.rank, p->sharding.world_size);

        if (param->gradient)
            gradients[count++] = (Floats){param->gradient + (own.first - param->shard.first), own.count};
    }
    device->kernels->sum_squares(device, gradients, count, p->squares);
    device->download(device, &squares, p->squares, sizeof squares);
    return squares;
}

static AdamwArgs update_of(const Parameters *p, const ParamShard *param, AdamwArgs update)
{
    NumberType type = p->tape->compute_type;

    update.weights = param->sections[SECTION_WEIGHTS];
    update.exp_avg = param->sections[SECTION_EXP_AVG];
    update.exp_avg_sq = param->sections[SECTION_EXP_AVG_SQ];
    update.avg_8bit = (BlockMoment){param->sections[SECTION_EXP_AVG_CODES], param->sections[SECTION_EXP_AVG_ABSMAX]};
    update.avg_sq_8bit =
        (BlockMoment){param->sections[SECTION_EXP_AVG_SQ_CODES], param->sections[SECTION_EXP_AVG_SQ_ABSMAX]};
    update.gradients = param->gradient;
    update.count = param->shard.count;
    if (type != TYPE_F32 && p->values_store == p->optimizer_store)
        update.rounded = matrix_dense(param->values[type], type, 1, param->shard.count);
    return update;
}

/* A GPU takes them all at once. The host takes one, which can then travel to the GPU during the next. */
static void run_updates(Parameters *p, ParamShard *const *params, const AdamwArgs *updates, int count)
{
    Device *device = p->optimizer_store->device;
    int at_once = device_is_host(device) ? 1 : count;

    if (device->streams)
        device->streams->follow(device->streams, STREAM_COMPUTE, p->snapshot_taken);
    for (int first = 0; first < count; first += at_once) {
        device->kernels->adamw(device, updates + first, at_once);
        for (int i = first; i < first + at_once; i++)
            parameters_publish(p, params[i], updates[i].rounded.type);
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
    ParamShard **params = parameters->lists.params;
    AdamwArgs *list = parameters->lists.updates;
    int count = 0;

    for (size_t i = 0; i < parameters->model->weights->len; i++) {
        ParamShard *param = &parameters->params[i];
        double decay = weight_is_spared_decay(param->weight) && !args->decays_every_parameter ? 0 : args->weight_decay;

        update.retention = args->decays_through_gradient ? 1 : 1 - learning_rate * decay;
        update.l2_penalty = args->decays_through_gradient ? decay : 0;
        if (param->gradient) {
            params[count] = param;
            list[count++] = update_of(parameters, param, update);
        }
    }
    run_updates(parameters, params, list, count);
}
