#include "syncset/protocol/home.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/*
 * This link names the machine that runs the controller, since making a link is atomic on any file system. A machine
 * that exports its own disk sees a local one, so the target also says whether its maker saw a shared one.
 */
#define MACHINE_LINK "machine"
#define SHARED_MARK " (shared)"

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

bool folder_is_on_local_disk(const char *folder)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
                                     TMPFS_MAGIC,      OVERLAYFS_SUPER_MAGIC, ZFS_MAGIC,         BCACHEFS_MAGIC};
    struct statfs disk = {0};

    statfs(folder, &disk);
    for (size_t i = 0; i < G_N_ELEMENTS(local); i++)
        if ((uint32_t)disk.f_type == local[i])
            return true;
    return false;
}

/* On a disk that nobody shares, another name is this machine's earlier one. */
static bool check_machine(const char *home, GError **error)
{
    g_autofree char *link = g_build_filename(home, MACHINE_LINK, NULL), *mark = g_file_read_link(link, NULL);
    g_autofree char *machine = mark ? g_strndup(mark, strcspn(mark, " ")) : NULL;

    if (!machine || g_str_equal(machine, g_get_host_name()) ||
        (!g_str_has_suffix(mark, SHARED_MARK) && folder_is_on_local_disk(home)))
        return true;
    return fail(error, SPIN_ERROR_UNREACHABLE,
                "the controller of %s is on the machine %s; use spinctl there, or move the controller here with "
                "`spinctl shutdown` there. If that machine is gone for good, remove %s",
                home, machine, link);
}

bool home_lock(const char *home, GError **error)
{
    g_autofree char *path = g_build_filename(home, "lock", NULL), *link = g_build_filename(home, MACHINE_LINK, NULL);
    g_autofree char *mark = g_strconcat(g_get_host_name(), folder_is_on_local_disk(home) ? NULL : SHARED_MARK, NULL);
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? fail(error, SPIN_ERROR_UNREACHABLE, "a controller already serves %s", home)
                                    : fail_errno(error, "cannot lock %s", path);
    if (symlink(mark, link) == 0)
        return true;
    if (errno != EEXIST)
        return fail_errno(error, "cannot create %s", link);
    if (!check_machine(home, error))
        return false;

    /* The mark may have this machine's earlier name. */
    g_autofree char *found = g_file_read_link(link, NULL);
    return g_strcmp0(found, mark) == 0 || (unlink(link) == 0 && symlink(mark, link) == 0) ||
           fail_errno(error, "cannot replace %s", link);
}

void home_leave_machine(const char *home)
{
    g_autofree char *link = g_build_filename(home, MACHINE_LINK, NULL);

    unlink(link);
}

char *home_open(GError **error)
{
    const char *given = g_getenv("SPIN_HOME");
    g_autofree char *home =
        given && *given ? g_canonicalize_filename(given, NULL) : g_build_filename(g_get_user_state_dir(), "spin", NULL);
    g_autofree char *blobs = home_blobs(home);
    struct stat status;

    if (g_mkdir_with_parents(blobs, 0700) != 0 || stat(home, &status) != 0)
        fail_errno(error, "cannot create Spin's folder %s", home);
    else if (status.st_uid != geteuid())
        fail(error, SPIN_ERROR_INPUT, "%s belongs to another user; set SPIN_HOME to a folder of your own", home);
    else if (!g_utf8_validate(home, -1, NULL))
        fail(error, SPIN_ERROR_INPUT, "the path of Spin's folder is not UTF-8");
    else if ((status.st_mode & 0077) && chmod(home, 0700) != 0)
        fail_errno(error, "cannot make %s private", home);
    else if (check_machine(home, error))
        return g_steal_pointer(&home);
    return NULL;
}

bool home_is_new(const char *home)
{
    g_autofree char *database = g_build_filename(home, CONTROLLER_DATABASE, NULL);

    return !g_file_test(database, G_FILE_TEST_EXISTS);
}

char *home_blobs(const char *home)
{
    return g_build_filename(home, "blobs", NULL);
}

char *home_job(const char *home, int64_t job)
{
    return g_strdup_printf("%s/jobs/%" G_GINT64_FORMAT, home, job);
}

char *home_attempt(const char *home, int64_t job, int64_t attempt)
{
    g_autofree char *folder = home_job(home, job);

    return g_strdup_printf("%s/attempt-%" G_GINT64_FORMAT, folder, attempt);
}

char *home_log(const char *attempt_folder, int64_t rank)
{
    return g_strdup_printf("%s/rank-%" G_GINT64_FORMAT ".log", attempt_folder, rank);
}

int home_count_logs(const char *attempt_folder)
{
    g_autoptr(GDir) listing = g_dir_open(attempt_folder, 0, NULL);
    int count = 0;

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        if (g_str_has_prefix(name, "rank-") && g_str_has_suffix(name, ".log"))
            count = MAX(count, (int)strtol(name + strlen("rank-"), NULL, 10) + 1);
    return count;
}
