/* Loads the CUDA module and NVIDIA's libraries. Only a rank that has a GPU does, so nothing else needs them. */
#pragma once

#include "syncset/protocol/gpu_names.h"
#include "trainer/device/module.h"

typedef struct {
    const char *file;
    const char *way_out; /* What to tell the user if it is missing. */
} NvidiaLibrary;

extern const NvidiaLibrary cuda_driver, cuda_cublas, cuda_nccl;

/* Looks in the job's folders, the system's, and those where toolkits and wheels usually are. */
void *nvidia_library_load(const NvidiaLibrary *wanted, GError **error);
/* Returns where the loader found a library that dlopen returned. */
const char *library_path(void *library);
/* False for a module that $SPIN_CUDA_MODULE names: it finds its own, and the emulated one needs none. */
bool cuda_module_needs_libraries(void);

/*
 * Loads the module, from $SPIN_CUDA_MODULE or from beside the program, and opens the GPU with a CPU of that many
 * threads as its host. Whatever is missing is a SPIN_ERROR_INPUT that says what to do.
 */
Device *cuda_device_open(int threads, GError **error);
/* Takes a device from cuda_device_open(). */
Communicator *cuda_communicator_open(Device *device, GError **error);
