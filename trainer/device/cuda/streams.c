#include "trainer/device/cuda/streams.h"

/* A mark that is older than this stands for a later one of its stream, which costs time and no more. */
#define EVENTS_PER_STREAM 1024
#define UPLOAD_SLOTS 16
#define UPLOAD_SLOT_BYTES (1 << 20)

typedef struct {
    cudaStream_t handle;
    cudaEvent_t events[EVENTS_PER_STREAM];
    int64_t marked, reached; /* serials; the second as far as the host has seen */
} StreamState;

typedef struct {
    Streams streams;
    StreamState states[N_STREAMS];
    char *upload_slots;
    Mark uploaded[UPLOAD_SLOTS];
    int next_slot;
    cudaError_t failure; /* the first */
} CudaStreams;

static bool note(CudaStreams *self, cudaError_t status)
{
    if (self->failure == cudaSuccess)
        self->failure = status;
    return status == cudaSuccess;
}

static void *allocate_pinned(Streams *streams, size_t bytes, GError **error)
{
    void *memory = NULL;
    cudaError_t status = cudaHostAlloc(&memory, MAX(bytes, 1), cudaHostAllocDefault);

    if (status == cudaSuccess)
        return memset(memory, 0, bytes);

    g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation)
        fail(error, SPIN_ERROR_INPUT,
             "cannot pin %s of the node's memory for the GPU; offload less, or use more nodes with a ZeRO stage", size);
    else
        fail(error, SPIN_ERROR_SYSTEM, "cannot pin %s of the node's memory: %s", size, cudaGetErrorString(status));
    return NULL;
}

static void release_pinned(Streams *streams, void *memory)
{
    note((CudaStreams *)streams, cudaDeviceSynchronize());
    note((CudaStreams *)streams, cudaFreeHost(memory));
}

cudaStream_t cuda_stream(Streams *streams, Stream stream)
{
    return ((CudaStreams *)streams)->states[stream].handle;
}

static void copy(Streams *streams, Stream stream, void *to, const void *from, size_t bytes)
{
    if (bytes > 0)
        note((CudaStreams *)streams, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cuda_stream(streams, stream)));
}

static cudaEvent_t event_of(const CudaStreams *self, Mark mark)
{
    return self->states[mark.stream].events[mark.serial % EVENTS_PER_STREAM];
}

static bool was_reached(const CudaStreams *self, Mark mark)
{
    return mark.serial <= self->states[mark.stream].reached;
}

static Mark make_mark(Streams *streams, Stream stream)
{
    CudaStreams *self = (CudaStreams *)streams;
    Mark mark = {stream, ++self->states[stream].marked};

    note(self, cudaEventRecord(event_of(self, mark), cuda_stream(streams, stream)));
    return mark;
}

static void follow(Streams *streams, Stream stream, Mark mark)
{
    CudaStreams *self = (CudaStreams *)streams;

    if (mark.stream != stream && !was_reached(self, mark))
        note(self, cudaStreamWaitEvent(cuda_stream(streams, stream), event_of(self, mark), cudaEventWaitDefault));
}

static bool reach(CudaStreams *self, Mark mark, cudaError_t (*look)(cudaEvent_t))
{
    if (was_reached(self, mark))
        return true;

    cudaError_t status = look(event_of(self, mark));
    if (status == cudaErrorNotReady) {
        /* It is no error, but may be left as the last one. */
        status = cudaGetLastError();
        note(self, status == cudaErrorNotReady ? cudaSuccess : status);
        return false;
    }
    note(self, status);
    self->states[mark.stream].reached = mark.serial;
    return true;
}

static bool is_reached(Streams *streams, Mark mark)
{
    return reach((CudaStreams *)streams, mark, cudaEventQuery);
}

static void await(Streams *streams, Mark mark)
{
    reach((CudaStreams *)streams, mark, cudaEventSynchronize);
}

void cuda_upload(Device *device, void *memory, const void *host, size_t bytes)
{
    Streams *streams = device->streams;
    CudaStreams *self = (CudaStreams *)streams;

    for (size_t at = 0; at < bytes; at += UPLOAD_SLOT_BYTES) {
        size_t piece = MIN(UPLOAD_SLOT_BYTES, bytes - at);
        int slot = self->next_slot;
        char *staged = self->upload_slots + (size_t)slot * UPLOAD_SLOT_BYTES;

        await(streams, self->uploaded[slot]);
        memcpy(staged, (const char *)host + at, piece);
        copy(streams, STREAM_COMPUTE, (char *)memory + at, staged, piece);
        self->uploaded[slot] = make_mark(streams, STREAM_COMPUTE);
        self->next_slot = (slot + 1) % UPLOAD_SLOTS;
    }
}

void cuda_download(Device *device, void *host, const void *memory, size_t bytes)
{
    copy(device->streams, STREAM_COMPUTE, host, memory, bytes);
    await(device->streams, make_mark(device->streams, STREAM_COMPUTE));
}

bool cuda_streams_check(Streams *streams, GError **error)
{
    cudaError_t failure = ((CudaStreams *)streams)->failure;

    return failure == cudaSuccess || fail(error, SPIN_ERROR_SYSTEM, "the GPU failed: %s", cudaGetErrorString(failure));
}

void cuda_streams_free(Streams *streams)
{
    CudaStreams *self = (CudaStreams *)streams;

    if (self->upload_slots)
        release_pinned(streams, self->upload_slots);
    for (Stream stream = 0; stream < N_STREAMS; stream++) {
        StreamState *state = &self->states[stream];

        for (int i = 0; i < EVENTS_PER_STREAM && state->events[i]; i++)
            cudaEventDestroy(state->events[i]);
        if (stream != STREAM_COMPUTE && state->handle)
            cudaStreamDestroy(state->handle);
    }
    g_free(self);
}

Streams *cuda_streams_new(cudaStream_t compute, GError **error)
{
    CudaStreams *self = g_new0(CudaStreams, 1);
    int lowest = 0, highest = 0;

    self->streams = (Streams){allocate_pinned, release_pinned, copy, make_mark, follow, is_reached, await};
    self->states[STREAM_COMPUTE].handle = compute;
    /* A collective that waits for room on a busy GPU holds up every peer. */
    note(self, cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    for (Stream stream = 0; stream < N_STREAMS; stream++) {
        StreamState *state = &self->states[stream];

        if (stream != STREAM_COMPUTE)
            note(self, cudaStreamCreateWithPriority(&state->handle, cudaStreamNonBlocking, highest));
        for (int i = 0; i < EVENTS_PER_STREAM; i++)
            note(self, cudaEventCreateWithFlags(&state->events[i], cudaEventDisableTiming));
    }
    if (cuda_streams_check(&self->streams, error))
        self->upload_slots = allocate_pinned(&self->streams, (size_t)UPLOAD_SLOTS * UPLOAD_SLOT_BYTES, error);
    if (self->upload_slots)
        return &self->streams;
    cuda_streams_free(&self->streams);
    return NULL;
}
