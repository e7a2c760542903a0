/* What the controller, the agent and a rank on a GPU agree on. */
#pragma once

#define CUDA_MODULE_FILE "libspin-cuda.so"
/* On a node the module's folder is the agent's, with this added. */
#define CUDA_BUNDLE_SUFFIX "-cuda"
/* It says which of the visible GPUs is this rank's. The default is the first. */
#define GPU_VARIABLE "SPIN_GPU"
/* It keeps the GPU self-test's results, in the agent's folder or, without an agent, in the user's cache. */
#define VERDICTS_FOLDER "self-tests"
#define NVML_LIBRARY "libnvidia-ml.so.1"
