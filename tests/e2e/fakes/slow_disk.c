/* Preloaded into the controller, this makes each commit wait for the disk as on a busy machine. */
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int fd)
{
    usleep(200000);
    return (int)syscall(SYS_fdatasync, fd);
}

int fsync(int fd) __attribute__((alias("fdatasync")));
