/* Decides what `resources.gpus` comes to where a `train` job leaves it out. */
#pragma once

#include "syncset/spec/spec.h"

/* How long to wait for nodes that are connecting. */
#define NODE_PATIENCE_MS 5000

typedef struct GpuDefault GpuDefault;

/* Unless it `starts_controller`, the nodes of a cluster that has none count as Ready, with what they last had. */
GpuDefault *gpu_default_new(bool starts_controller);
void gpu_default_free(GpuDefault *gpus);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GpuDefault, gpu_default_free)

/*
 * Decides for the jobs that are added to `specs` from now on. A job gets a GPU if it has one already or, if it is new,
 * if this build can use those of a Ready node that it may run on.
 */
void gpu_default_attach(GpuDefault *gpus, Specs *specs);
/* Call it after Nodes have been applied, which came too late for the default of the jobs beside them. */
void gpu_default_note_missed(GpuDefault *gpus, const Specs *specs);
