/* What the CPU device's files share. */
#pragma once

#include "trainer/device/cpu/cpu.h"

typedef struct Onednn Onednn;

typedef struct {
    Device device;
    Onednn *onednn;
    int64_t onednn_from[N_NUMBER_TYPES]; /* a product with fewer multiplications than this is our own kernel's */
    void *scratch;
    size_t scratch_bytes;
    GError *failure; /* the first */
} Cpu;

/* Memory for one kernel's use. It grows to the largest need in the first step. NULL, with the failure set, if none. */
void *cpu_scratch(Cpu *cpu, size_t bytes);

/* Each is kernels/ compiled for one instruction set. */
extern const Kernels kernels_baseline, kernels_avx2, kernels_avx512, kernels_avx512_bf16;

Onednn *onednn_open(GError **error);
void onednn_close(Onednn *onednn);
/* Whether the processor has Intel's matrix units, and oneDNN may use them. */
bool onednn_has_amx(void);
/* Of two fp32 matrices into a third, without the bias. */
void onednn_product_f32(Cpu *cpu, const MatmulArgs *args);
/* Returns false, having done nothing, if oneDNN has no tuned code for this product. */
bool onednn_product_bf16(Cpu *cpu, const MatmulArgs *args);
