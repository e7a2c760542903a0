#include "trainer/comm/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "syncset/base/files.h"

/* Exchanges use the halves of an outbox in turn. A neighbour that has begun one has done with the one before. */
#define HALVES 2

/* How a neighbour finds an outbox: a file without a path, which ends with the last process that has it. */
typedef struct {
    char address[64];
    char name[64]; /* unique, and empty if there is no such file */
    uint32_t pid, descriptor;
} Offer;

/* What the mesh reads and writes is here, not on a stack: after a failure it may go on doing so. */
typedef struct {
    Offer offer;
    bool is_mapped, has_mapped; /* by this rank, and this rank's outbox */
    const char *outbox;         /* NULL unless it is a neighbour */
    size_t sent_at, come_at;    /* where the parcels of an exchange lie, in this rank's outbox and in that one */
} Peer;

struct Post {
    Mesh *mesh;
    int rank, world_size;
    size_t parcel_bytes, outbox_bytes;
    char *outbox;
    int half;
    Peer *peers;
    Parcel *outgoing, *incoming; /* for the mesh */
};

static void *map_shared(const Post *post, int fd, int protection)
{
    void *memory = mmap(NULL, post->outbox_bytes, protection, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

/* -1 where a sandbox or a limit on the size of files forbids it. The rank then has no neighbours. */
static int make_outbox_file(const Post *post, Offer *offer)
{
    g_autofree char *id = g_uuid_string_random(), *name = g_strconcat("spin-outbox-", id, NULL);
    int fd = memfd_create(name, MFD_CLOEXEC);

    if (fd >= 0 && ftruncate(fd, (off_t)post->outbox_bytes) != 0) {
        close(fd);
        return -1;
    }
    g_strlcpy(offer->name, fd < 0 ? "" : name, sizeof offer->name);
    offer->pid = getpid();
    offer->descriptor = fd;
    return fd;
}

/* On another machine the path is some stranger's file, so it is opened only if it has the offer's name. */
static const char *map_neighbour(const Post *post, const Offer *own, const Offer *offer)
{
    g_autofree char *path = g_strdup_printf("/proc/%u/fd/%u", offer->pid, offer->descriptor);
    g_autofree char *wanted = g_strdup_printf("/memfd:%.*s (deleted)", (int)sizeof offer->name, offer->name);
    g_autofree char *found = g_file_read_link(path, NULL);

    if (!offer->name[0] || strncmp(own->address, offer->address, sizeof own->address) != 0 ||
        g_strcmp0(found, wanted) != 0)
        return NULL;

    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? NULL : map_shared(post, fd, PROT_READ);
}

static void forget_neighbour(const Post *post, Peer *peer)
{
    if (peer->outbox)
        munmap((void *)peer->outbox, post->outbox_bytes);
    peer->outbox = NULL;
}

/* Two ranks are neighbours only if each has the other's outbox. */
static bool find_neighbours(Post *post, GError **error)
{
    Offer *own = &post->peers[post->rank].offer;

    for (int rank = 0; rank < post->world_size; rank++) {
        post->outgoing[rank] = (Parcel){own, sizeof(Offer)};
        post->incoming[rank] = (Parcel){&post->peers[rank].offer, sizeof(Offer)};
    }
    if (!mesh_exchange(post->mesh, post->outgoing, post->incoming, error))
        return false;
    for (int rank = 0; rank < post->world_size; rank++) {
        Peer *peer = &post->peers[rank];

        peer->outbox = rank == post->rank ? NULL : map_neighbour(post, own, &peer->offer);
        peer->is_mapped = peer->outbox != NULL;
        post->outgoing[rank] = (Parcel){&peer->is_mapped, sizeof(bool)};
        post->incoming[rank] = (Parcel){&peer->has_mapped, sizeof(bool)};
    }
    if (!mesh_exchange(post->mesh, post->outgoing, post->incoming, error))
        return false;
    for (int rank = 0; rank < post->world_size; rank++)
        if (!post->peers[rank].has_mapped)
            forget_neighbour(post, &post->peers[rank]);
    return true;
}

Post *post_new(const ProcessGroup *gang, size_t parcel_bytes)
{
    Post *post = g_new(Post, 1);

    *post = (Post){.rank = gang->rank,
                   .world_size = gang->world_size,
                   .parcel_bytes = parcel_bytes,
                   .outbox_bytes = parcel_bytes * gang->world_size * HALVES,
                   .peers = g_new0(Peer, gang->world_size),
                   .outgoing = g_new(Parcel, gang->world_size),
                   .incoming = g_new(Parcel, gang->world_size)};
    return post;
}

bool post_connect(Post *post, Mesh *mesh, const char *own_address, GError **error)
{
    Offer *offer = &post->peers[post->rank].offer;
    g_auto(Fd) fd = make_outbox_file(post, offer);

    g_strlcpy(offer->address, own_address, sizeof offer->address);
    post->mesh = mesh;
    post->outbox = map_shared(post, fd, PROT_READ | PROT_WRITE);
    return post->outbox ? find_neighbours(post, error) : fail_errno(error, "cannot allocate the outbox for the peers");
}

void post_free(Post *post)
{
    for (int rank = 0; rank < post->world_size; rank++)
        forget_neighbour(post, &post->peers[rank]);
    if (post->outbox)
        munmap(post->outbox, post->outbox_bytes);
    g_free(post->peers);
    g_free(post->outgoing);
    g_free(post->incoming);
    g_free(post);
}

void *post_outbox(const Post *post, int rank)
{
    return post->outbox + (post->half * post->world_size + rank) * post->parcel_bytes;
}

/* Returns the parcel's place in the outbox. One that goes to several neighbours is put there once. */
static size_t put_out(const Post *post, const Parcel *outgoing, int to)
{
    Parcel parcel = outgoing[to];
    size_t at = (uintptr_t)parcel.data - (uintptr_t)post->outbox;

    if (at < post->outbox_bytes)
        return at;
    for (int rank = 0; rank < to; rank++)
        if (post->peers[rank].outbox && outgoing[rank].data == parcel.data && outgoing[rank].bytes == parcel.bytes)
            return post->peers[rank].sent_at;
    return (char *)memcpy(post_outbox(post, to), parcel.data, parcel.bytes) - post->outbox;
}

bool post_exchange(Post *post, const Parcel *outgoing, Parcel *incoming, GError **error)
{
    bool has_neighbours = false;

    for (int rank = 0; rank < post->world_size; rank++) {
        Peer *peer = &post->peers[rank];

        if (peer->outbox)
            peer->sent_at = put_out(post, outgoing, rank);
        post->outgoing[rank] = peer->outbox ? (Parcel){&peer->sent_at, sizeof(size_t)} : outgoing[rank];
        post->incoming[rank] = peer->outbox ? (Parcel){&peer->come_at, sizeof(size_t)} : incoming[rank];
        has_neighbours |= peer->outbox != NULL;
    }
    if (!mesh_exchange(post->mesh, post->outgoing, post->incoming, error))
        return false;
    for (int rank = 0; rank < post->world_size; rank++) {
        const Peer *peer = &post->peers[rank];

        if (!peer->outbox)
            continue;
        g_assert(peer->come_at <= post->outbox_bytes - incoming[rank].bytes);
        incoming[rank].data = (void *)(peer->outbox + peer->come_at);
    }
    post->half = (post->half + has_neighbours) % HALVES;
    return true;
}
