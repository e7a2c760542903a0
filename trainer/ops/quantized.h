/*
 * A linear layer's weight in 8 or 4 bits. To all that stores, shards or moves it, it is a row of 32-bit words.
 *
 * In 8 bits, the largest element of each output is 127 times that output's scale. NF4 has the codes that bitsandbytes
 * computes on a CPU.
 */
#pragma once

#include "trainer/device/device.h"
#include "trainer/ops/weight.h"

/* The length of each of a weight's values: its words if it is quantized, else its elements. */
int64_t weight_held_elements(const Weight *weight);

/* NF4's blocks run along a layer's inputs, so a weight that is stored [in, out] is quantized as its transpose. */
static inline bool is_quantized_transposed(const Weight *weight)
{
    return is_nf4(weight->quantization) && weight->role == ROLE_LINEAR_IN_OUT;
}

/* Both are dense, and in host memory. */
void transpose_floats(int64_t rows, int64_t columns, const float *from, float *to);

/* Reads whole rows of the weight as it is stored. Several threads call it at once. */
typedef bool (*ReadRows)(const void *source, int64_t first_row, int64_t rows, float *values, GError **error);
/* Returns the weight's words in host memory, for g_free. They do not depend on the processor or the threads. */
float *quantize_weight(const Weight *weight, ReadRows read, const void *source, GError **error);
Quantized quantized_view(const Weight *weight, const float *words);
