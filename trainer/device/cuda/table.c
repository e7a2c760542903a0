/* The kernels of a GPU. */
#include "trainer/device/cuda/cuda_device.h"

const Kernels cuda_kernels = {
    .embed = cuda_embed,
    .embed_backward = cuda_embed_backward,
    .mean_pool = cuda_mean_pool,
    .mean_pool_backward = cuda_mean_pool_backward,
    .matmul = cuda_matmul,
    .column_sums = cuda_column_sums,
    .add_dropout = cuda_add_dropout,
    .layer_norm = cuda_layer_norm,
    .layer_norm_backward = cuda_layer_norm_backward,
    .activate = cuda_activate,
    .activate_backward = cuda_activate_backward,
    .rope = cuda_rope,
    .head_norm = cuda_head_norm,
    .head_norm_backward = cuda_head_norm_backward,
    .attention = cuda_attention,
    .attention_backward = cuda_attention_backward,
    .cross_entropy = cuda_cross_entropy,
    .preference = cuda_preference,
    .scale_rows = cuda_scale_rows,
    .copy = cuda_copy,
    .dequantize = cuda_dequantize,
    .fill_normal = cuda_fill_normal,
    .sum_squares = cuda_sum_squares,
    .adamw = cuda_adamw,
};
