#include "trainer/loop/optimizer.h"

#include <math.h>

/* As in torch.nn.utils.clip_grad_norm_. */
#define CLIP_EPSILON 1e-6

int64_t schedule_warmup_steps(const TrainArgs *args, int64_t max_steps)
{
    return args->warmup_steps > 0 ? args->warmup_steps : (int64_t)ceil(args->warmup_ratio * (double)max_steps);
}

static double schedule_factor(Schedule schedule, int64_t warmup_steps, int64_t max_steps, int64_t updates)
{
    double decayed = (double)(updates - warmup_steps) / (double)MAX(1, max_steps - warmup_steps);

    if (schedule != SCHEDULE_CONSTANT && updates < warmup_steps)
        return (double)updates / (double)warmup_steps;
    switch (schedule) {
    case SCHEDULE_LINEAR:
        return 1 - decayed;
    case SCHEDULE_COSINE:
        return (1 + cos(M_PI * decayed)) / 2;
    case SCHEDULE_CONSTANT:
    case SCHEDULE_CONSTANT_WITH_WARMUP:
        break;
    }
    return 1;
}

double schedule_learning_rate(const TrainArgs *args, int64_t warmup_steps, int64_t max_steps, int64_t updates)
{
    return args->learning_rate * schedule_factor(args->lr_scheduler_type, warmup_steps, max_steps, updates);
}

void optimizer_update(Parameters *parameters, const TrainArgs *args, int64_t updates, double learning_rate,
                      double gradient_norm)
{
    double t = (double)updates + 1;
    AdamwArgs update = {
        .gradient_scale = args->max_grad_norm > 0 ? MIN(1, args->max_grad_norm / (gradient_norm + CLIP_EPSILON)) : 1,
        .step_size = learning_rate / (1 - pow(args->adam_beta1, t)),
        .deviation_scale = 1 / sqrt(1 - pow(args->adam_beta2, t)),
        .avg_rate = 1 - args->adam_beta1,
        .avg_sq_rate = 1 - args->adam_beta2,
        .epsilon = args->adam_epsilon,
    };

    for (size_t i = 0; i < parameters->model->weights->len; i++) {
        const Weight *w = model_weight(parameters->model, i);

        update.weights = w->master.data;
        update.gradients = w->gradient.data;
        update.exp_avg = parameters->sections[SECTION_EXP_AVG] + w->offset;
        update.exp_avg_sq = parameters->sections[SECTION_EXP_AVG_SQ] + w->offset;
        update.bf16_weights = parameters->bf16_weights ? w->operand.data : NULL;
        update.count = weight_elements(w);
        update.retention = w->is_vector ? 1 : 1 - learning_rate * args->weight_decay;
        parameters->device->kernels->adamw(parameters->device, &update);
    }
}
