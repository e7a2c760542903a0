/* What the CPU device and its kernels share. */
#pragma once

#include "trainer/device/device.h"
#include "trainer/device/pages.h"

/* The Device that a kernel is given is the start of one of these. */
typedef struct {
    Device device;
    void *scratch;
    size_t scratch_bytes;
    GError *failure; /* The first one, for the device's `check`. */
} CpuContext;

/* Memory for one kernel's use, which grows to the largest need in the first step. Returns NULL after a failure. */
static inline void *cpu_scratch(CpuContext *cpu, size_t bytes)
{
    if (cpu->failure)
        return NULL;
    if (!cpu->scratch || bytes > cpu->scratch_bytes) {
        pages_unmap(cpu->scratch, cpu->scratch_bytes);
        cpu->scratch = pages_map(bytes, &cpu->failure);
        cpu->scratch_bytes = bytes;
    }
    return cpu->scratch;
}

/* Such a matmul reads each weight once, so memory sets its speed and packing would be wasted. */
static inline bool is_matvec(const MatmulArgs *args)
{
    return args->c.rows == 1 && args->a.type == TYPE_F32 && !args->a_transposed;
}

/* Each is this folder compiled for one instruction set. */
extern const Kernels kernels_baseline, kernels_avx2, kernels_avx512, kernels_avx512_bf16;
