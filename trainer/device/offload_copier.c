#include "trainer/device/offload_copier.h"

#define MOST_TRANSFERS 256
#define PIECES_IN_RING 4

/* A piece of the ring that is in use. */
typedef struct {
    size_t end; /* counted from the first use of the ring, as `head` and `tail` are */
    Mark arrival;
    CopyArgs unloading; /* what the host then has to do; without data on the way to the device */
} Transfer;

struct OffloadCopier {
    Streams *streams;
    Device *host;
    char *ring;
    size_t ring_bytes, head, tail;
    Transfer transfers[MOST_TRANSFERS];
    int64_t begun, ended;
};

OffloadCopier *offload_copier_new(Device *device, size_t ring_bytes, GError **error)
{
    size_t bytes = round_up((int64_t)MAX(ring_bytes, 1), (int64_t)PIECES_IN_RING * MATRIX_ALIGNMENT);
    char *ring = device->streams->allocate_pinned(device->streams, bytes, error);

    return ring ? g_memdup2(&(OffloadCopier){device->streams, device->host, ring, bytes}, sizeof(OffloadCopier)) : NULL;
}

void offload_copier_free(OffloadCopier *copier)
{
    copier->streams->release_pinned(copier->streams, copier->ring);
    g_free(copier);
}

static void finish_transfer(OffloadCopier *copier)
{
    const Transfer *oldest = &copier->transfers[copier->ended++ % MOST_TRANSFERS];

    copier->streams->await(copier->streams, oldest->arrival);
    if (oldest->unloading.to.data)
        copier->host->kernels->copy(copier->host, &oldest->unloading);
    copier->tail = oldest->end;
}

static size_t row_bytes(Matrix row)
{
    return row.columns * type_bytes(row.type);
}

/* Room for a row of the device's, which never wraps around. */
static Matrix take_room(OffloadCopier *copier, Matrix like)
{
    size_t bytes = round_up((int64_t)row_bytes(like), MATRIX_ALIGNMENT);
    size_t before_the_end = copier->ring_bytes - copier->head % copier->ring_bytes;

    copier->head += bytes + (bytes > before_the_end ? before_the_end : 0);
    while (copier->head - copier->tail > copier->ring_bytes || copier->begun - copier->ended == MOST_TRANSFERS)
        finish_transfer(copier);
    return matrix_dense(copier->ring + (copier->head - bytes) % copier->ring_bytes, like.type, 1, like.columns);
}

static void start_transfer(OffloadCopier *copier, Stream stream, Matrix to, Matrix from)
{
    Streams *streams = copier->streams;
    Matrix room = take_room(copier, stream == STREAM_IN ? to : from);
    CopyArgs unloading = {0};

    if (stream == STREAM_IN) {
        copier->host->kernels->copy(copier->host, &(CopyArgs){from, room});
        streams->copy(streams, stream, to.data, room.data, row_bytes(room));
    } else {
        streams->copy(streams, stream, room.data, from.data, row_bytes(room));
        unloading = (CopyArgs){room, to};
    }
    copier->transfers[copier->begun++ % MOST_TRANSFERS] =
        (Transfer){copier->head, streams->mark(streams, stream), unloading};
}

void offload_copy_async(OffloadCopier *copier, DeviceRow to, DeviceRow from)
{
    Stream stream = device_is_host(from.device) ? STREAM_IN : STREAM_OUT;

    if (to.device == from.device) {
        to.device->kernels->copy(to.device, &(CopyArgs){from.row, to.row});
        return;
    }
    if (to.row.type == from.row.type && !to.row.accumulate) {
        copier->streams->copy(copier->streams, stream, to.row.data, from.row.data, row_bytes(to.row));
        return;
    }

    int64_t piece = (int64_t)(copier->ring_bytes / PIECES_IN_RING / sizeof(float));
    g_assert(stream == STREAM_OUT || !to.row.accumulate);
    for (int64_t at = 0; at < to.row.columns; at += piece) {
        int64_t count = MIN(piece, to.row.columns - at);

        start_transfer(copier, stream, matrix_columns(to.row, at, count), matrix_columns(from.row, at, count));
    }
}

void offload_synchronize(OffloadCopier *copier)
{
    if (!copier)
        return;
    while (copier->ended < copier->begun)
        finish_transfer(copier);
    copier->streams->await(copier->streams, copier->streams->mark(copier->streams, STREAM_IN));
    copier->streams->await(copier->streams, copier->streams->mark(copier->streams, STREAM_OUT));
}
