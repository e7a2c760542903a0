/* Matmuls by oneDNN, 2.6 or 3.x. No program links the library: it is loaded by the first call of onednn_open(). */
#pragma once

#include "trainer/device/cpu/kernels/context.h"

typedef struct Onednn Onednn;

/* A library that cannot be loaded is a SPIN_ERROR_INPUT that says what to do. */
Onednn *onednn_open(GError **error);
void onednn_close(Onednn *onednn);
/* Whether oneDNN will use the processor's matrix units, which ONEDNN_MAX_CPU_ISA can forbid. */
bool onednn_uses_amx(const Onednn *onednn);
/* Takes fp32 or bf16. Returns false, having done nothing, if oneDNN has no tuned code for this matmul. */
bool onednn_matmul(Onednn *onednn, CpuContext *cpu, const MatmulArgs *args);
