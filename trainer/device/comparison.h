/* Runs the same kernels on a device and on its host, with the same operands, and compares all that they leave. */
#pragma once

#include "trainer/device/device.h"

#define RUN_KERNEL(operands, name, ...) (operands)->device->kernels->name((operands)->device, __VA_ARGS__)

/* A case's memory on one of the two devices. */
typedef struct {
    Device *device;
    NumberType type; /* that the case computes in */
    Score score;     /* or any other two doubles that come out; the case downloads them */

    char *memory;
    size_t used;
    GArray *matrices;
} Operands;

/* Places a copy of the host's bytes on the device, or zeros for NULL. They are not compared. */
void *operands_place(Operands *operands, const void *host, size_t bytes);

/*
 * A matrix of drawn numbers. It is compared, and so are the gaps between its rows. Rows start `skew` elements after a
 * multiple of 8, and a skew above 0 also makes their stride odd.
 */
Matrix operands_matrix(Operands *operands, float (*draw)(RandomKey, uint32_t), NumberType type, int rows, int columns,
                       int skew);

/* Draws from -4 to 4, so that sums and products are exact in any order. */
float draw_small_integer(RandomKey key, uint32_t index);

/*
 * A matrix's tolerance is that of its type, times its largest magnitude on the host. A larger difference, or a NaN, is
 * a SPIN_ERROR_DAMAGED.
 */
bool compare_with_host(Device *device, void (*run)(Operands *), NumberType type,
                       const double tolerances[N_NUMBER_TYPES], GError **error);
