/* The node's GPUs, through NVIDIA's management library, which comes with the driver. Ids are those of nvidia-smi. */
#pragma once

#include <stdint.h>

#include "syncset/base/error.h"

typedef struct Gpus Gpus;

/*
 * NULL without the library or a GPU, and also, with an error, if the driver is broken. Those in use are never freed,
 * since a call into a broken driver may never return.
 */
Gpus *gpus_open(GError **error);

int gpus_count(const Gpus *gpus);
/* Of the first; NULL if that is unknown. */
const char *gpus_model(const Gpus *gpus);
/* Without what the driver reserves; 0 if it is unknown. */
int64_t gpus_memory_bytes(const Gpus *gpus, int id);

/* A Node may claim GPUs that the library does not list, so these three take any id, and NULL. */
/* For CUDA_VISIBLE_DEVICES: its UUID, or failing that its number; for g_free. */
char *gpus_cuda_name(const Gpus *gpus, int id);
/* CUDA's number for it under CUDA_DEVICE_ORDER=PCI_BUS_ID, which leaves out GPUs that we may not use. */
int gpus_cuda_number(const Gpus *gpus, int id);
/* -1 if it is unknown. */
int gpus_numa_node(const Gpus *gpus, int id);

/* Masks, with a bit for each id. Processes that descend from this one are left out. */
typedef struct {
    uint64_t lost;   /* or out of our reach */
    uint64_t seen;   /* it has a process that we can see */
    uint64_t hidden; /* it has one that we cannot, as all are from inside a container */
    uint64_t busy;   /* those processes are more than a desktop's: see `is_busy` */
} GpuUse;

/* May be slow; safe on one thread at a time. */
GpuUse gpus_look(Gpus *gpus);
