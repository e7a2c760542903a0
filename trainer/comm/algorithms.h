/* The collectives of collectives.h in host memory, over any transport. Each call blocks until it is done. */
#pragma once

#include "trainer/comm/transport.h"

typedef struct Algorithms Algorithms;

/* Returns the `buffer_bytes` that the transport of so many ranks should have. */
size_t algorithms_buffer_bytes(int world_size);
/* Borrows the transport. */
Algorithms *algorithms_new(Transport *transport);
void algorithms_free(Algorithms *self);

bool algorithms_all_reduce(Algorithms *self, float *values, int64_t count, GError **error);
bool algorithms_all_reduce_doubles(Algorithms *self, double *values, int64_t count, GError **error);
bool algorithms_reduce_scatter(Algorithms *self, const ShardedArray *arrays, int64_t count, GError **error);
bool algorithms_all_gather(Algorithms *self, const ShardedArray *arrays, int64_t count, GError **error);
