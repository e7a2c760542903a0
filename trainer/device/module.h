/* The CUDA back end is a module, loaded only by a rank that has a GPU, so that nothing else needs NVIDIA's libraries.
 */
#pragma once

#include "syncset/protocol/gpu_names.h"
#include "trainer/device/communicator.h"
#include "trainer/device/device.h"

/* A module serves only the build that it came with. Raise the number with any change to what the two sides share. */
#define CUDA_MODULE_STAMP                                                                            \
    {                                                                                                \
        SPIN_VERSION "/4", sizeof(Device) + sizeof(Kernels) + sizeof(Streams) + sizeof(Communicator) \
    }

typedef struct {
    struct {
        const char *version;
        size_t table_bytes;
    } stamp;
    /* That one of the visible GPUs, or the only one. If it opens, it owns `host`. */
    Device *(*open)(Device *host, int gpu, GError **error);
    /* `library` is NCCL, from dlopen. */
    Communicator *(*open_communicator)(Device *device, void *library, GError **error);
} CudaModule;

/* The one symbol that it exports. */
extern __attribute__((visibility("default"))) const CudaModule spin_cuda_module;

typedef struct {
    const char *file;
    const char *way_out; /* if it is missing */
} NvidiaLibrary;

extern const NvidiaLibrary cuda_driver, cuda_cublas, cuda_nccl;

/* Looks in the job's folders, the system's, and those where toolkits and wheels usually are. */
void *nvidia_library_load(const NvidiaLibrary *wanted, GError **error);
/* Of a handle from dlopen, as the loader found it. */
const char *library_path(void *library);
/* A module that $SPIN_CUDA_MODULE names finds its own, as the emulated one needs none. */
bool cuda_module_needs_libraries(void);

/*
 * Loads the module, from $SPIN_CUDA_MODULE or from beside the program, and opens the GPU with a CPU of that many
 * threads as its host. Whatever is missing is a SPIN_ERROR_INPUT that says what to do.
 */
Device *cuda_device_open(int threads, GError **error);
/* For a device that was opened so. */
Communicator *cuda_communicator_open(Device *device, GError **error);
