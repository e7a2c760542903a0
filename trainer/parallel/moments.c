#include "trainer/parallel/moments.h"

#include "trainer/device/block_moment.h"

/* bitsandbytes and torchao both leave smaller tensors in fp32. */
#define LEAST_8BIT_ELEMENTS 4096
/* Whole blocks, and about this many elements, are read at once. */
#define LOAD_ELEMENTS (4096 * MOMENT_BLOCK)

G_STATIC_ASSERT(MOMENT_BLOCK == CHECKPOINT_MOMENT_BLOCK);

bool moments_are_8bit(const Weight *weight, Optim optim)
{
    if (optim == OPTIM_ADAMW_TORCH || !weight_trains(weight) || weight_elements(weight) < LEAST_8BIT_ELEMENTS)
        return false;
    /* The Trainer tells bitsandbytes to spare embeddings, most of whose rows get no gradient in a step. */
    return optim == OPTIM_ADAMW_8BIT ? !weight->is_embedding : weight_elements(weight) % MOMENT_BLOCK == 0;
}

int64_t model_state_bytes(const Model *model, Optim optim)
{
    int64_t bytes = 0;

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);

        for (Section section = 0; weight_trains(weight) && section < N_SECTIONS; section++)
            if (section_is_used(section, moments_are_8bit(weight, optim)))
                bytes += section_bytes(section, weight_elements(weight));
    }
    return bytes;
}

typedef struct {
    Section floats, codes, absmax;
    bool is_signed;
} MomentSections;

/* Some of a tensor's elements, from the start of a block on, with room for them in both forms. */
typedef struct {
    int64_t first, count;
    float *floats;
    BlockMoment blocks;
} Run;

static bool read_section(CheckpointReader *checkpoint, const char *tensor, Section section, const Run *run,
                         void *values, GError **error)
{
    return checkpoint_read(checkpoint, section, tensor, section_length(section, run->first),
                           section_length(section, run->count), values, error);
}

static bool read_run(CheckpointReader *checkpoint, const ParamShard *param, const MomentSections *moment,
                     const Run *run, GError **error)
{
    const char *tensor = weight_saved_name(param->weight);
    bool is_stored_8bit = checkpoint_holds(checkpoint, moment->codes, tensor);

    if (is_stored_8bit ? !read_section(checkpoint, tensor, moment->codes, run, run->blocks.codes, error) ||
                             !read_section(checkpoint, tensor, moment->absmax, run, run->blocks.absmax, error)
                       : !read_section(checkpoint, tensor, moment->floats, run, run->floats, error))
        return false;
    if (is_stored_8bit == param->has_8bit_moments)
        return true;

    DynamicTable table;
    dynamic_table_fill(&table, moment->is_signed);
    for (int64_t at = 0; at < run->count; at += MOMENT_BLOCK) {
        int64_t count = MIN(MOMENT_BLOCK, run->count - at);

        if (is_stored_8bit)
            block_moment_load(run->blocks, at, count, &table, run->floats + at);
        else
            block_moment_store(run->blocks, at, count, moment->is_signed, run->floats + at);
    }
    return true;
}

/* A shard of fp32 moments may begin inside the run's first block. */
static void upload_section(Device *device, ParamShard *param, Section section, const Run *run, const void *values)
{
    int64_t first = MAX(run->first, param->shard.first), skipped = first - run->first;

    if (param->sections[section])
        device->upload(device, param_section_at(param, section, first),
                       (const char *)values + section_bytes(section, skipped),
                       section_bytes(section, run->count - skipped));
}

bool moments_load(Parameters *parameters, ParamShard *param, CheckpointReader *checkpoint, GError **error)
{
    static const MomentSections moments[] = {
        {SECTION_EXP_AVG, SECTION_EXP_AVG_CODES, SECTION_EXP_AVG_ABSMAX, true},
        {SECTION_EXP_AVG_SQ, SECTION_EXP_AVG_SQ_CODES, SECTION_EXP_AVG_SQ_ABSMAX, false},
    };

    if (param->shard.count == 0)
        return true;

    Device *device = parameters->optimizer_store->device;
    int64_t start = param->shard.first / MOMENT_BLOCK * MOMENT_BLOCK, end = param->shard.first + param->shard.count;
    int64_t room = MIN(LOAD_ELEMENTS, round_up(end - start, MOMENT_BLOCK));
    g_autofree float *floats = g_new(float, room), *absmax = g_new(float, room / MOMENT_BLOCK);
    g_autofree uint8_t *codes = g_new(uint8_t, room);

    for (const MomentSections *moment = moments; moment < moments + G_N_ELEMENTS(moments); moment++)
        for (int64_t first = start; first < end; first += room) {
            Run run = {first, MIN(room, end - first), floats, {codes, absmax}};

            if (!read_run(checkpoint, param, moment, &run, error))
                return false;
            upload_section(device, param, moment->floats, &run, floats);
            upload_section(device, param, moment->codes, &run, codes);
            upload_section(device, param, moment->absmax, &run, absmax);
        }
    return true;
}
