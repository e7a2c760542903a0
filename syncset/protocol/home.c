#include "syncset/protocol/home.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
    else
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
