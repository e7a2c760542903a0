/* What every kernel asks of its device: a place for failures, and scratch memory. */
#include "trainer/device/cuda/cuda_device.h"

bool cuda_expect(cudaError_t status, GError **error)
{
    return status == cudaSuccess || fail(error, SPIN_ERROR_SYSTEM, "the GPU failed: %s", cudaGetErrorString(status));
}

bool cuda_succeeded(Cuda *cuda, cudaError_t status)
{
    return cuda_expect(status, cuda->failure ? NULL : &cuda->failure);
}

void *cuda_scratch(Cuda *cuda, size_t bytes)
{
    if (!cuda->failure && bytes > CUDA_SCRATCH_BYTES)
        fail(&cuda->failure, SPIN_ERROR_INPUT,
             "one operation needs %zu bytes of the GPU's scratch memory, which has %d; use a narrower model or shorter "
             "rows" OR_USE_CPUS,
             bytes, CUDA_SCRATCH_BYTES);
    return cuda->failure ? NULL : cuda->scratch;
}
