/* Chooses who computes a matrix product. The choice depends on its shape alone, so a run repeats. */
#include "trainer/device/cpu/kernels/kernels.h"

static void product_f32(Device *device, MatmulArgs args)
{
    g_assert(args.c.type == TYPE_F32);
    if (args.bias) {
        Matrix bias_in_every_row = {(float *)args.bias, TYPE_F32, args.c.rows, args.c.columns, .stride = 0};

        FOR_ISA(add_dropout)(device, &(AddDropoutArgs){.x = bias_in_every_row, .y = args.c});
        args.c.accumulate = true;
    }
    onednn_product_f32((Cpu *)device, &args);
}

void FOR_ISA(product)(Device *device, const MatmulArgs *args)
{
    Cpu *cpu = (Cpu *)device;
    int64_t depth = product_depth(args);
    bool for_onednn = args->c.rows * args->c.columns * depth >= cpu->onednn_from[args->a.type];

    g_assert(args->a.type == args->b.type);
    if (args->c.rows == 1 && args->a.type == TYPE_F32 && !args->a_transposed)
        FOR_ISA(row_product)(device, args);
    else if (for_onednn && args->a.type == TYPE_F32)
        product_f32(device, *args);
    else if (!for_onednn || !onednn_product_bf16(cpu, args))
        FOR_ISA(packed_product)(device, args);
}
