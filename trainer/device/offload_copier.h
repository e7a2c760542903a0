/*
 * Copies offloaded tensors between a device and pinned memory of its host, while both compute. Whatever must be
 * converted or added on the way passes through a ring of pinned memory, and the host does that part.
 */
#pragma once

#include "trainer/device/device.h"

/* The largest ring, which is enough to keep the bus busy while the host works. */
#define OFFLOAD_RING_BYTES (64 << 20)

/* One row of numbers, and whose memory it is in. */
typedef struct {
    Device *device;
    Matrix row;
} DeviceRow;

static inline DeviceRow device_row(Device *device, void *data, NumberType type, int64_t count)
{
    return (DeviceRow){device, matrix_dense(data, type, 1, count)};
}

typedef struct OffloadCopier OffloadCopier;

OffloadCopier *offload_copier_new(Device *device, size_t ring_bytes, GError **error);
void offload_copier_free(OffloadCopier *copier);

/*
 * Converts to the destination's type. It honours `accumulate`, except in a copy from the host to the device.
 *
 * Copies to the device run on STREAM_IN and those to the host on STREAM_OUT; the caller orders them against the other
 * streams. The host's side is in use until offload_synchronize(). The call blocks only while the ring is full. Within
 * one device the copy is a kernel, and `copier` may be NULL.
 */
void offload_copy_async(OffloadCopier *copier, DeviceRow to, DeviceRow from);
/* Waits for every copy so far. Does nothing for NULL. */
void offload_synchronize(OffloadCopier *copier);
