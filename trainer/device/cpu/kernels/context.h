/* What the CPU device and its kernels share. */
#pragma once

#include "trainer/device/device.h"
#include "trainer/device/pages.h"

/* Memory that grows to the largest need in the first step. */
typedef struct {
    void *data;
    size_t bytes;
} Scratch;

/* Returns NULL if `*failure` is set, now or before. */
static inline void *scratch_reserve(Scratch *scratch, size_t bytes, GError **failure)
{
    if (*failure)
        return NULL;
    if (!scratch->data || bytes > scratch->bytes) {
        pages_unmap(scratch->data, scratch->bytes);
        *scratch = (Scratch){pages_map(bytes, failure), bytes};
    }
    return scratch->data;
}

/* The Device that a kernel is given is the start of one of these. */
typedef struct {
    Device device;
    Scratch scratch;
    GError *failure; /* The first one, for the device's `check`. */
} CpuContext;

/* Memory for one kernel's use. Returns NULL after a failure. */
static inline void *cpu_scratch(CpuContext *cpu, size_t bytes)
{
    return scratch_reserve(&cpu->scratch, bytes, &cpu->failure);
}

/* Such a matmul reads each weight once, so memory sets its speed and packing would be wasted. */
static inline bool is_matvec(const MatmulArgs *args)
{
    return args->c.rows == 1 && args->a.type == TYPE_F32 && !args->a_transposed;
}

/* Each is this folder compiled for one instruction set. */
extern const Kernels kernels_baseline, kernels_avx2, kernels_avx512, kernels_avx512_bf16;
