/*
 * What a device with memory of its own can do beside computing. A stream runs its work in order, and streams run side
 * by side, in no order but that which `follow` gives them. Only `await` waits. The device's `check` reports failures.
 */
#pragma once

#include <stdint.h>

#include "syncset/base/error.h"

typedef enum {
    STREAM_COMPUTE, /* The kernels run here, and the device's `zero`, `upload` and `download`. */
    STREAM_PEERS,
    STREAM_IN, /* copies from the host */
    STREAM_OUT,
    N_STREAMS,
} Stream;

/* A point in a stream, like a recorded CUDA event. One that is all zero counts as reached. */
typedef struct {
    Stream stream;
    int64_t serial;
} Mark;

typedef struct Streams Streams;
struct Streams {
    /* Returns zeroed, page-locked host memory, which the device can copy while the host goes on. */
    void *(*allocate_pinned)(Streams *, size_t bytes, GError **error);
    /* Waits for every stream. */
    void (*release_pinned)(Streams *, void *memory);

    /* Each side is in the device's memory or pinned, and stays in use until the stream has made the copy. */
    void (*copy)(Streams *, Stream, void *to, const void *from, size_t bytes);

    Mark (*mark)(Streams *, Stream);
    /* The stream's later work starts only once the mark is reached. */
    void (*follow)(Streams *, Stream, Mark);
    /* After a failure of the device, every mark counts as reached. */
    bool (*is_reached)(Streams *, Mark);
    void (*await)(Streams *, Mark);
};

/* The stream's later work starts only after the leader's work so far. */
static inline void stream_follow(Streams *streams, Stream stream, Stream leader)
{
    streams->follow(streams, stream, streams->mark(streams, leader));
}
