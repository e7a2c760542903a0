/*
 * Carries offloaded numbers between a device and pinned memory of its host, while both compute. Whatever must be
 * converted or added on the way passes through a ring of pinned memory, and the host does that part.
 */
#pragma once

#include "trainer/device/device.h"

/* At most: enough to keep the bus busy while the host works. */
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
 * Converts to the destination's type, and honours its `accumulate` except on the way to the device. That way is
 * STREAM_IN and the other STREAM_OUT; their order against the other streams is the caller's to give. The host's side is
 * in use until `offload_synchronize`, and it waits only for room in the ring. Within one memory it is a kernel, and
 * needs no ferry.
 */
void offload_copy_async(OffloadCopier *copier, DeviceRow to, DeviceRow from);
/* Waits for all that was carried. Does nothing for NULL. */
void offload_synchronize(OffloadCopier *copier);
