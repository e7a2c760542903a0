/* Finds out, every few seconds, which GPUs other programs are using. */
#pragma once

#include "agent/host/gpus.h"
#include "syncset/protocol/messages.h"

typedef struct {
    uint64_t (*booked)(void *data); /* Returns the GPUs of our running ranks. */
    void (*changed)(void *data);
    void *data;
} GpuWatchHandlers;

/* Fills in `use` at once, and keeps it up to date for as long as the process lasts. */
void gpu_watch_start(Gpus *gpus, GpuUseReport *use, GpuWatchHandlers handlers);
