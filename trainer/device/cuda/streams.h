/* A GPU's streams, events and pinned memory. For the thread that made them. */
#pragma once

#include <cuda_runtime_api.h>
#include <glib.h>

G_BEGIN_DECLS

#include "trainer/device/device.h"

/* The result borrows the stream `compute`. */
Streams *cuda_streams_new(cudaStream_t compute, GError **error);
void cuda_streams_free(Streams *streams);
bool cuda_streams_check(Streams *streams, GError **error);
cudaStream_t cuda_stream(Streams *streams, Stream stream);

/* The Device's `upload` and `download`. An upload goes through pinned memory, and waits only if that is all in use. */
void cuda_upload(Device *device, void *memory, const void *host, size_t bytes);
void cuda_download(Device *device, void *host, const void *memory, size_t bytes);

G_END_DECLS
