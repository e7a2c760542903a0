/*
 * A GPU for tests: it runs the module's own kernels and launch code on the CPU, behind stand-ins for NVIDIA's
 * libraries. A call that breaks a documented rule returns the documented error. What a GPU leaves undefined aborts with
 * a message.
 *
 * The environment sets it up:
 *   SPIN_EMULATED_GPU       the compute capability times ten [90]
 *   SPIN_EMULATED_GPUS      how many are visible [1]
 *   SPIN_EMULATED_DRIVER    as cudaDriverGetVersion gives it [the toolkit's]
 *   SPIN_EMULATED_MEMORY    bytes [16 GiB]
 *   SPIN_EMULATED_CUBLAS    as cublasLtGetVersion gives it [130100]
 *   SPIN_EMULATED_MATMULS  "none": cuBLASLt has no algorithm; "refusing": it runs none of those that it offers;
 *                           "second": it does not run the first; "fast": a matmul off its fast path aborts
 */
#pragma once

#include <cuda_runtime_api.h>
#include <functional>
#include <stdint.h>

[[noreturn]] void emulation_abort(const char *format, ...) __attribute__((format(printf, 1, 2)));

int64_t emulation_setting(const char *name, int64_t usual);
int emulation_capability();
size_t emulation_shared_limit();

/* Whether it all lies in one allocation. */
bool emulation_is_device_memory(const void *memory, size_t bytes);

/* Runs work of the GPU, one thread's at a time. Outside it, touching device memory is a segmentation fault. */
void emulation_run(const std::function<void()> &work);

/* Gives work to a stream, which passes it to emulation_run when its time comes. */
void emulation_enqueue(cudaStream_t stream, std::function<void()> work);
/* Likewise, for work that holds up its stream, and is tried again, until it returns true. */
void emulation_enqueue_attempts(cudaStream_t stream, std::function<bool()> attempt);
