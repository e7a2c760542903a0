#include "trainer/loop/parameters.h"

/* Files reach the device through a host buffer of about this many floats. */
#define LOAD_ELEMENTS (1 << 20)

static void *allocate(const Parameters *parameters, size_t element_bytes, GError **error)
{
    return parameters->device->allocate(parameters->device, parameters->model->elements * element_bytes, error);
}

static void release(const Parameters *parameters, void *array, size_t element_bytes)
{
    if (array)
        parameters->device->release(parameters->device, array, parameters->model->elements * element_bytes);
}

static bool allocate_arrays(Parameters *p, const TrainArgs *args, GError **error)
{
    float **arrays[] = {&p->sections[SECTION_WEIGHTS], &p->sections[SECTION_EXP_AVG], &p->sections[SECTION_EXP_AVG_SQ],
                        &p->gradients};

    for (size_t i = 0; i < (args->do_train ? G_N_ELEMENTS(arrays) : 1); i++) {
        *arrays[i] = allocate(p, sizeof(float), error);
        if (!*arrays[i])
            return false;
    }
    if (args->bf16)
        p->bf16_weights = allocate(p, sizeof(uint16_t), error);
    return !args->bf16 || p->bf16_weights;
}

int64_t parameters_bytes(const Model *model, const TrainArgs *args)
{
    size_t floats = args->do_train ? N_SECTIONS + 1 : 1;

    return model->elements * (int64_t)(floats * sizeof(float) + (args->bf16 ? sizeof(uint16_t) : 0));
}

Parameters *parameters_new(Device *device, Model *model, const TrainArgs *args, GError **error)
{
    g_autoptr(Parameters) p = g_new0(Parameters, 1);

    *p = (Parameters){device, model};
    if (!allocate_arrays(p, args, error))
        return NULL;
    for (size_t i = 0; i < model->weights->len; i++) {
        Weight *w = model_weight(model, i);

        w->master = matrix_dense(p->sections[SECTION_WEIGHTS] + w->offset, TYPE_F32, w->rows, w->columns);
        w->operand = args->bf16 ? matrix_dense(p->bf16_weights + w->offset, TYPE_BF16, w->rows, w->columns) : w->master;
        if (args->do_train)
            w->gradient = matrix_dense(p->gradients + w->offset, TYPE_F32, w->rows, w->columns);
    }
    return g_steal_pointer(&p);
}

void parameters_free(Parameters *parameters)
{
    for (int section = 0; section < N_SECTIONS; section++)
        release(parameters, parameters->sections[section], sizeof(float));
    release(parameters, parameters->gradients, sizeof(float));
    release(parameters, parameters->bf16_weights, sizeof(uint16_t));
    g_free(parameters);
}

static bool read_section(Parameters *p, const Weight *w, Section section, const Origin *origin, GError **error)
{
    int64_t at_once = CLAMP(LOAD_ELEMENTS / w->columns, 1, w->rows);
    g_autofree float *values = g_new(float, at_once * w->columns);

    for (int64_t row = 0; row < w->rows; row += at_once) {
        int64_t rows = MIN(at_once, w->rows - row), first = row * w->columns, count = rows * w->columns;

        if (origin->checkpoint ? !checkpoint_read(origin->checkpoint, section, w->name, first, count, values, error)
                               : !pretrained_read(origin->pretrained, w, row, rows, values, error))
            return false;
        p->device->upload(p->device, p->sections[section] + w->offset + first, values, count * sizeof(float));
    }
    return true;
}

bool parameters_load_weight(Parameters *parameters, size_t index, const Origin *origin, GError **error)
{
    const Weight *w = model_weight(parameters->model, index);
    Device *device = parameters->device;
    int stored_sections = origin->checkpoint ? N_SECTIONS : origin->pretrained ? 1 : 0;

    for (int section = 0; section < stored_sections; section++)
        if (parameters->sections[section] && !read_section(parameters, w, section, origin, error))
            return false;
    if (stored_sections == 0) {
        RandomKey key = random_derive(random_root(origin->seed, RANDOM_WEIGHTS), index);

        device->kernels->fill_normal(device,
                                     &(FillNormalArgs){w->master.data, weight_elements(w), key, w->mean, w->deviation});
    }
    if (parameters->bf16_weights)
        device->kernels->add_dropout(device, &(AddDropoutArgs){.x = w->master, .y = w->operand});
    return true;
}
