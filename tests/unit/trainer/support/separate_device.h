/*
 * The CPU, pretending to be a device with memory of its own and a host beside it. It aborts if a copy, a matmul or the
 * optimizer is given an address on the wrong side. One for each process.
 */
#pragma once

#include "trainer/device/device.h"

Device *separate_device_open(int threads, GError **error);
/* All that it has ever allocated, without the host's. */
size_t separate_device_allocated_bytes(void);
