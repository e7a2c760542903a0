/*
 * What the controller and a rank agree on about oneDNN. The engine loads it only on a processor with Intel's matrix
 * units, or when asked to, so other nodes are spared its 40 MB.
 */
#pragma once

#include <dnnl_version.h>
#include <glib.h>

/* A rank loads it by this name, so it and the libraries that it needs must be on the loader's path. */
#define ONEDNN_LIBRARY "libdnnl.so." G_STRINGIFY(DNNL_VERSION_MAJOR)
/* "onednn" uses the library on any processor, and "own" on none. */
#define MATMUL_VARIABLE "SPIN_CPU_PRODUCTS"
/* A shell condition that holds on a node whose ranks would load it. */
#define NODE_USES_ONEDNN "{ grep -qsw amx_bf16 /proc/cpuinfo || [ \"${" MATMUL_VARIABLE "-}\" = onednn ]; }"
