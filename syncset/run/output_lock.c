#include "syncset/run/output_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "syncset/base/file_set.h"

static char *lock_path(const char *output_dir)
{
    return g_build_filename(output_dir, PRIVATE_FOLDER, "lock", NULL);
}

static bool refuse(const char *output_dir, GError **error)
{
    return fail(error, SPIN_ERROR_INPUT, "%s is in use by another job or controller", output_dir);
}

static bool take(OutputLock *lock, const char *output_dir, GError **error)
{
    g_autofree char *path = lock_path(output_dir), *private = g_path_get_dirname(path);

    if (!make_folder(output_dir, error))
        return false;
    /* Not every file system can lock a folder. */
    lock->folder = open(output_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (flock(lock->folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return refuse(output_dir, error);
    if (!make_folder(private, error))
        return false;
    lock->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    return (lock->file >= 0 && flock(lock->file, LOCK_EX | LOCK_NB) == 0) ||
           (errno == EWOULDBLOCK ? refuse(output_dir, error) : fail_errno(error, "cannot lock %s", path));
}

bool output_lock_take(OutputLock *lock, const char *output_dir, GError **error)
{
    output_lock_release(lock);
    if (take(lock, output_dir, error))
        return true;
    output_lock_release(lock);
    return false;
}

bool output_lock_holds(const OutputLock *lock, const char *output_dir)
{
    g_autofree char *path = lock_path(output_dir);
    struct stat held, named;

    return fstat(lock->file, &held) == 0 && stat(path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

/* Closing is not enough: a child that another thread has just forked holds the descriptor too. */
static void unlock(Fd *fd)
{
    if (*fd >= 0)
        flock(*fd, LOCK_UN);
    fd_close(fd);
}

void output_lock_release(OutputLock *lock)
{
    unlock(&lock->folder);
    unlock(&lock->file);
}

bool output_lock_sign(const OutputLock *lock, const char *run, const char *attempt, GError **error)
{
    g_autoptr(json_t) json = checkpoint_job_encode(&(CheckpointJob){.run = (char *)run, .attempt = (char *)attempt});
    g_autofree char *text = json_to_line(json);
    ssize_t bytes = (ssize_t)strlen(text);

    return (pwrite(lock->file, text, bytes, 0) == bytes && ftruncate(lock->file, bytes) == 0) ||
           fail_errno(error, "cannot write the lock of output_dir");
}

CheckpointJob *output_lock_signature(const char *output_dir)
{
    g_autofree char *path = lock_path(output_dir);
    g_autoptr(json_t) json = json_read_file(path, NULL);

    return (json ? checkpoint_job_decode(json, NULL) : NULL) ?: codec_new(&checkpoint_job_codec);
}
