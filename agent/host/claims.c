#include "agent/host/claims.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Not /dev/null: a program that locks its output would wait for the rank to end. */
#define CLAIMS_FILE "/dev/full"

/*
 * All releases must agree on the ranges. CPU N is byte N. A GPU's range starts at a hash of its UUID, and is one byte
 * longer than the user's id. So any two on one GPU overlap, and the kernel's answer to a query tells who the holder is.
 */
static struct flock gpu_range(const char *uuid, short type)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, uuid, -1);

    hash[7] = '\0';
    return (struct flock){
        .l_type = type, .l_start = (g_ascii_strtoll(hash, NULL, 16) + 1) << 32, .l_len = (off_t)getuid() + 1};
}

Fd claim_open(GError **error)
{
    Fd claim = open(CLAIMS_FILE, O_RDWR | O_CLOEXEC);

    if (claim < 0)
        fail_errno(error, "cannot open " CLAIMS_FILE ", on which GPUs are locked");
    return claim;
}

void claim_close(Fd *claim)
{
    if (*claim >= 0)
        fcntl(*claim, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    fd_close(claim);
}

bool claim_cpu(Fd claim, int id)
{
    return fcntl(claim, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = id, .l_len = 1}) == 0;
}

bool claim_gpu(Fd claim, const char *uuid, bool is_shared)
{
    struct flock range = gpu_range(uuid, is_shared ? F_RDLCK : F_WRLCK);

    /* A sandbox whose kernel has no such locks must still run jobs. */
    return fcntl(claim, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

GpuLock claim_find_rival(Fd claim, const char *uuid)
{
    struct flock range = gpu_range(uuid, F_WRLCK);

    if (fcntl(claim, F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK)
        return (GpuLock){0};
    return (GpuLock){true, range.l_type == F_RDLCK, (uid_t)(range.l_len - 1)};
}
