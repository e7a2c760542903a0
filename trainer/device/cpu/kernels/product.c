/* Matrix products are oneDNN's, except for bf16 on a processor that cannot multiply it. */
#include "trainer/device/cpu/kernels/kernels.h"

static void product_f32(Device *device, ProductArgs args)
{
    g_assert(args.c.type == TYPE_F32);
    if (args.bias) {
        Matrix bias_in_every_row = {(float *)args.bias, TYPE_F32, args.c.rows, args.c.columns, .stride = 0};

        FOR_ISA(add_dropout)(device, &(AddDropoutArgs){.x = bias_in_every_row, .y = args.c});
        args.c.accumulate = true;
    }
    onednn_product_f32((Cpu *)device, &args);
}

void FOR_ISA(product)(Device *device, const ProductArgs *args)
{
    Cpu *cpu = (Cpu *)device;

    g_assert(args->a.type == args->b.type);
    if (args->a.type == TYPE_F32)
        product_f32(device, *args);
    else if (cpu->widen_bf16 || !onednn_product_bf16(cpu, args))
        FOR_ISA(widening_product)(device, args);
}
