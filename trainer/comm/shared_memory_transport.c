/*
 * The transport between ranks on one machine. Each writes what it sends to an outbox that its local peers have mapped.
 * The data goes through that shared memory, and the network transport only signals where it is ready. So a rank waits
 * for a peer, and notices its death, in the same way whether the peer is local or not.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "trainer/comm/transport.h"

/* Calls use the halves of an outbox in turn. A peer that has begun one call has finished reading the one before. */
#define HALVES 2

/*
 * This tells a peer how to open an outbox: a file without a path, which ends with the last process that has it. The
 * way to it is through /proc/PID/fd, which the kernel opens to no other user, and only until the peers have mapped it.
 */
typedef struct {
    char address[64];
    char name[64]; /* It is unique, and empty if the rank has no outbox. */
    uint32_t pid, descriptor;
} OutboxHandle;

typedef struct {
    OutboxHandle handle;
    bool is_mapped, has_mapped;  /* This rank has mapped the peer's outbox; the peer has mapped this rank's. */
    char *outbox;                /* It is NULL unless the peer is local. */
    size_t sent_at, received_at; /* These are offsets in this rank's outbox and in the peer's. */
} Peer;

typedef struct {
    Transport transport;
    Transport *network;
    size_t outbox_bytes;
    char *outbox;
    int half;
    Peer *peers;
    Buffer *sent, *received; /* These go through the network. */
} SharedMemory;

static void *send_buffer(Transport *transport, int rank)
{
    SharedMemory *self = (SharedMemory *)transport;

    return self->outbox + (self->half * transport->world_size + rank) * transport->buffer_bytes;
}

/* Returns the buffer's offset in the outbox. One that goes to several local peers is copied there once. */
static size_t place_in_outbox(SharedMemory *self, const Buffer *sent, int to)
{
    Buffer buffer = sent[to];
    size_t at = (uintptr_t)buffer.data - (uintptr_t)self->outbox;

    if (at < self->outbox_bytes)
        return at;
    for (int rank = 0; rank < to; rank++)
        if (self->peers[rank].outbox && sent[rank].data == buffer.data && sent[rank].bytes == buffer.bytes)
            return self->peers[rank].sent_at;
    return (char *)memcpy(send_buffer(&self->transport, to), buffer.data, buffer.bytes) - self->outbox;
}

static bool use_network(SharedMemory *self, GError **error)
{
    return self->network->all_to_all(self->network, self->sent, self->received, error);
}

static bool all_to_all(Transport *transport, const Buffer *sent, Buffer *received, GError **error)
{
    SharedMemory *self = (SharedMemory *)transport;

    for (int rank = 0; rank < transport->world_size; rank++) {
        Peer *peer = &self->peers[rank];

        if (peer->outbox)
            peer->sent_at = place_in_outbox(self, sent, rank);
        self->sent[rank] = peer->outbox ? (Buffer){&peer->sent_at, sizeof(size_t)} : sent[rank];
        self->received[rank] = peer->outbox ? (Buffer){&peer->received_at, sizeof(size_t)} : received[rank];
    }
    if (!use_network(self, error))
        return false;
    for (int rank = 0; rank < transport->world_size; rank++) {
        const Peer *peer = &self->peers[rank];

        if (!peer->outbox)
            continue;
        g_assert(peer->received_at <= self->outbox_bytes - received[rank].bytes);
        received[rank].data = peer->outbox + peer->received_at;
    }
    self->half = (self->half + 1) % HALVES;
    return true;
}

static char *map(const SharedMemory *self, int fd, int protection)
{
    void *memory = mmap(NULL, self->outbox_bytes, protection, MAP_SHARED, fd, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static void unmap(const SharedMemory *self, char **outbox)
{
    if (*outbox)
        munmap(g_steal_pointer(outbox), self->outbox_bytes);
}

/* Returns the network transport. */
static Transport *unwrap(SharedMemory *self)
{
    Transport *network = self->network;

    for (int rank = 0; rank < self->transport.world_size; rank++)
        unmap(self, &self->peers[rank].outbox);
    unmap(self, &self->outbox);
    g_free(self->peers);
    g_free(self->sent);
    g_free(self->received);
    g_free(self);
    return network;
}

static void close_transport(Transport *transport)
{
    Transport *network = unwrap((SharedMemory *)transport);

    network->close(network);
}

/* Returns its descriptor. A sandbox or a limit on the size of files may forbid it, and then no peer is local. */
static int make_outbox(SharedMemory *self, const char *own_address, OutboxHandle *handle)
{
    g_autofree char *id = g_uuid_string_random(), *name = g_strconcat("spin-outbox-", id, NULL);
    int fd = memfd_create(name, MFD_CLOEXEC);

    if (fd >= 0 && ftruncate(fd, (off_t)self->outbox_bytes) == 0)
        self->outbox = map(self, fd, PROT_READ | PROT_WRITE);
    *handle = (OutboxHandle){.pid = getpid(), .descriptor = fd};
    g_strlcpy(handle->address, own_address, sizeof handle->address);
    g_strlcpy(handle->name, self->outbox ? name : "", sizeof handle->name);
    return fd;
}

/* On another machine the path is some stranger's file, so it is opened only if it has the handle's name. */
static char *map_outbox(const SharedMemory *self, const OutboxHandle *own, const OutboxHandle *handle)
{
    g_autofree char *path = g_strdup_printf("/proc/%u/fd/%u", handle->pid, handle->descriptor);
    g_autofree char *wanted = g_strdup_printf("/memfd:%.*s (deleted)", (int)sizeof handle->name, handle->name);
    g_autofree char *found = g_file_read_link(path, NULL);

    if (!handle->name[0] || strncmp(own->address, handle->address, sizeof own->address) != 0 ||
        g_strcmp0(found, wanted) != 0)
        return NULL;

    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? NULL : map(self, fd, PROT_READ);
}

static bool map_outboxes(SharedMemory *self, const char *own_address, GError **error)
{
    OutboxHandle *own = &self->peers[self->transport.rank].handle;
    G_GNUC_UNUSED g_auto(Fd) fd = make_outbox(self, own_address, own);

    for (int rank = 0; rank < self->transport.world_size; rank++) {
        self->sent[rank] = (Buffer){own, sizeof *own};
        self->received[rank] = (Buffer){&self->peers[rank].handle, sizeof *own};
    }
    if (!use_network(self, error))
        return false;
    for (int rank = 0; rank < self->transport.world_size; rank++) {
        Peer *peer = &self->peers[rank];

        peer->outbox = rank == self->transport.rank ? NULL : map_outbox(self, own, &peer->handle);
        peer->is_mapped = peer->outbox != NULL;
        self->sent[rank] = (Buffer){&peer->is_mapped, sizeof(bool)};
        self->received[rank] = (Buffer){&peer->has_mapped, sizeof(bool)};
    }
    return use_network(self, error);
}

bool transport_add_shared_memory(Transport **transport, const char *own_address, GError **error)
{
    SharedMemory *self = g_new(SharedMemory, 1);
    Transport *network = *transport;
    int ranks = network->world_size;
    bool has_local_peer = false;

    *self = (SharedMemory){
        .transport = {send_buffer, all_to_all, close_transport, network->rank, ranks, network->buffer_bytes},
        .network = network,
        .outbox_bytes = network->buffer_bytes * ranks * HALVES,
        .peers = g_new0(Peer, ranks),
        .sent = g_new(Buffer, ranks),
        .received = g_new(Buffer, ranks),
    };
    *transport = &self->transport;
    if (!map_outboxes(self, own_address, error))
        return false;
    /* Two ranks are local to each other only if each has mapped the other's outbox. */
    for (Peer *peer = self->peers; peer < self->peers + ranks; peer++) {
        if (!peer->has_mapped)
            unmap(self, &peer->outbox);
        has_local_peer |= peer->outbox != NULL;
    }
    if (!has_local_peer)
        *transport = unwrap(self);
    return true;
}
