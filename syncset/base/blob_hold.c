#include "syncset/base/blob_hold.h"

#include <fcntl.h>
#include <sys/stat.h>

static int64_t modified_ns(const struct stat *status)
{
    return status->st_mtim.tv_sec * INT64_C(1000000000) + status->st_mtim.tv_nsec;
}

int64_t blob_time_ns(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 ? modified_ns(&status) : UNSET;
}

/* The time comes from the file system, since a file server's clock may differ from ours. */
static Fd open_lock(const char *folder, int64_t *now_ns)
{
    g_autofree char *path = g_strconcat(folder, ".lock", NULL);
    Fd fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct stat status;

    *now_ns = futimens(fd, NULL) == 0 && fstat(fd, &status) == 0 ? modified_ns(&status) : 0;
    return fd;
}

Fd blobs_hold(const char *folder)
{
    int64_t now_ns;
    Fd fd = open_lock(folder, &now_ns);

    if (fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = now_ns}) != 0)
        fd_close(&fd);
    return fd;
}

int64_t blobs_held_since(const char *folder)
{
    int64_t since_ns;
    g_auto(Fd) fd = open_lock(folder, &since_ns);

    while (since_ns > 0) {
        struct flock earlier = {.l_type = F_WRLCK, .l_len = since_ns};

        if (fcntl(fd, F_OFD_GETLK, &earlier) != 0)
            return 0;
        if (earlier.l_type == F_UNLCK)
            break;
        since_ns = earlier.l_start;
    }
    return since_ns;
}
