/* What the CUDA module's files share. The host's side is C; a .cu file holds kernels and their launches. */
#pragma once

#include <cuda_runtime_api.h>
#include <glib.h>
#include <math.h>

G_BEGIN_DECLS

#include "trainer/device/device.h"

typedef struct Matmuls Matmuls;

typedef struct {
    Device device;
    cudaStream_t stream; /* Every kernel runs on it. */
    int shared_bytes;    /* The most shared memory that a block can have. */
    Matmuls *matmuls;
    void *scratch;
    GArray *timings; /* NULL unless it is being profiled. */
    GError *failure; /* The first one. */
    char name[256];
} Cuda;

#define OR_USE_CPUS ", or set resources.gpus to 0 to train on CPUs"

bool cuda_expect(cudaError_t status, GError **error);
/* Keeps the first failure, for the device's `check`. */
bool cuda_succeeded(Cuda *cuda, cudaError_t status);

#define CUDA_SCRATCH_BYTES (40 << 20)

/* Memory for one operation's use. It never grows, so operations work in parts that fit. NULL after a failure. */
void *cuda_scratch(Cuda *cuda, size_t bytes);

Matmuls *cuda_matmuls_new(GError **error);
void cuda_matmuls_free(Matmuls *matmuls);
size_t cuda_matmuls_version(void);

void cuda_profile(Device *device, bool on);

extern const Kernels cuda_kernels;
void cuda_embed(Device *device, const EmbedArgs *args);
void cuda_embed_backward(Device *device, const EmbedArgs *args);
void cuda_mean_pool(Device *device, const PoolArgs *args);
void cuda_mean_pool_backward(Device *device, const PoolArgs *args);
void cuda_matmul(Device *device, const MatmulArgs *args);
/* Describes its sizes, transposes and type, in a string for g_free. */
char *cuda_matmul_name(const MatmulArgs *args);
/* For any layout. It is slow unless one of the three sides is only a few elements long. */
void cuda_plain_matmul(Device *device, const MatmulArgs *args);
void cuda_column_sums(Device *device, const ColumnSumsArgs *args);
void cuda_add_dropout(Device *device, const AddDropoutArgs *args);
void cuda_layer_norm(Device *device, const NormArgs *args);
void cuda_layer_norm_backward(Device *device, const NormArgs *args);
void cuda_activate(Device *device, const ActivateArgs *args);
void cuda_activate_backward(Device *device, const ActivateArgs *args);
void cuda_rope(Device *device, const RopeArgs *args);
void cuda_head_norm(Device *device, const HeadNormArgs *args);
void cuda_head_norm_backward(Device *device, const HeadNormArgs *args);
void cuda_attention(Device *device, const AttentionArgs *args);
void cuda_attention_backward(Device *device, const AttentionArgs *args);
void cuda_cross_entropy(Device *device, const CrossEntropyArgs *args);
void cuda_value_loss(Device *device, const ValueLossArgs *args);
void cuda_preference(Device *device, const PreferenceArgs *args);
void cuda_scale_rows(Device *device, const ScaleRowsArgs *args);
void cuda_copy(Device *device, const CopyArgs *args);
void cuda_dequantize(Device *device, const DequantizeArgs *args);
void cuda_fill_normal(Device *device, const FillNormalArgs *args);
void cuda_sum_squares(Device *device, const Floats *arrays, int count, double *sum);
void cuda_adamw(Device *device, const AdamwArgs *updates, int count);

G_END_DECLS
