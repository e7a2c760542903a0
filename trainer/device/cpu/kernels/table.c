/* The kernels of one instruction set. */
#include "trainer/device/cpu/kernels/kernels.h"

const Kernels FOR_ISA(kernels) = {
    .embed = FOR_ISA(embed),
    .embed_backward = FOR_ISA(embed_backward),
    .mean_pool = FOR_ISA(mean_pool),
    .mean_pool_backward = FOR_ISA(mean_pool_backward),
    .matmul = FOR_ISA(matmul),
    .column_sums = FOR_ISA(column_sums),
    .add_dropout = FOR_ISA(add_dropout),
    .layer_norm = FOR_ISA(layer_norm),
    .layer_norm_backward = FOR_ISA(layer_norm_backward),
    .activate = FOR_ISA(activate),
    .activate_backward = FOR_ISA(activate_backward),
    .rope = FOR_ISA(rope),
    .head_norm = FOR_ISA(head_norm),
    .head_norm_backward = FOR_ISA(head_norm_backward),
    .attention = FOR_ISA(attention),
    .attention_backward = FOR_ISA(attention_backward),
    .cross_entropy = FOR_ISA(cross_entropy),
    .preference = FOR_ISA(preference),
    .scale_rows = FOR_ISA(scale_rows),
    .copy = FOR_ISA(copy),
    .dequantize = FOR_ISA(dequantize),
    .fill_normal = FOR_ISA(fill_normal),
    .sum_squares = FOR_ISA(sum_squares),
    .adamw = FOR_ISA(adamw),
};
