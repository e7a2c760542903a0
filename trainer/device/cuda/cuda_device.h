/* What the CUDA module's files share. The host's side is C; a .cu file holds kernels and the code that launches them.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <glib.h>
#include <math.h>

G_BEGIN_DECLS

#include "trainer/device/device.h"

typedef struct Products Products;

typedef struct {
    Device device;
    cudaStream_t stream; /* of every kernel */
    int shared_bytes;    /* the most that a block can have */
    Products *products;
    void *scratch;
    GArray *timings; /* while it is profiled */
    GError *failure; /* the first */
    char name[256];
} Cuda;

/* Keeps the first failure, for the device's `check`. */
bool cuda_succeeded(Cuda *cuda, cudaError_t status);

#define CUDA_SCRATCH_BYTES (40 << 20)

/* Memory for one operation's use. It never grows, so operations work in parts that fit. NULL after a failure. */
void *cuda_scratch(Cuda *cuda, size_t bytes);

Products *cuda_products_new(GError **error);
void cuda_products_free(Products *products);
size_t cuda_products_version(void);

void cuda_profile(Device *device, bool on);

extern const Kernels cuda_kernels;
void cuda_embed(Device *device, const EmbedArgs *args);
void cuda_embed_backward(Device *device, const EmbedArgs *args);
void cuda_product(Device *device, const MatmulArgs *args);
/* Its rows, depth and columns, transposes and type, for people; for g_free. */
char *cuda_product_name(const MatmulArgs *args);
/* For any layout. It is slow unless one of the three sides is only a few elements long. */
void cuda_plain_product(Device *device, const MatmulArgs *args);
void cuda_column_sums(Device *device, const ColumnSumsArgs *args);
void cuda_add_dropout(Device *device, const AddDropoutArgs *args);
void cuda_layer_norm(Device *device, const NormArgs *args);
void cuda_layer_norm_backward(Device *device, const NormArgs *args);
void cuda_activate(Device *device, const ActivateArgs *args);
void cuda_activate_backward(Device *device, const ActivateArgs *args);
void cuda_rotate(Device *device, const RopeArgs *args);
void cuda_attention(Device *device, const AttentionArgs *args);
void cuda_attention_backward(Device *device, const AttentionArgs *args);
void cuda_cross_entropy(Device *device, const CrossEntropyArgs *args);
void cuda_copy(Device *device, const CopyArgs *args);
void cuda_dequantize(Device *device, const DequantizeArgs *args);
void cuda_fill_normal(Device *device, const FillNormalArgs *args);
void cuda_sum_squares(Device *device, const Floats *arrays, int count, double *sum);
void cuda_adamw(Device *device, const AdamwArgs *updates, int count);

G_END_DECLS
