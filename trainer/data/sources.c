#include "trainer/data/sources.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(glob_t, globfree)

static void source_free(void *data)
{
    DataSource *source = data;

    g_free(source->path);
    g_free(source);
}

static bool add_file(GPtrArray *sources, const char *path, GError **error)
{
    struct stat status;

    if (stat(path, &status) != 0 || access(path, R_OK) != 0)
        return fail(error, SPIN_ERROR_INPUT, "cannot read %s: %s", path, g_strerror(errno));
    if (S_ISDIR(status.st_mode))
        return fail(error, SPIN_ERROR_INPUT, "%s is a folder; name its files with a glob, such as %s/*.txt", path,
                    path);
    if (!S_ISREG(status.st_mode))
        return fail(error, SPIN_ERROR_INPUT, "%s is not a regular file", path);

    DataSource source = {.format = data_format_of(path, error)};

    if (!source.format)
        return false;
    source.path = g_strdup(path);
    g_ptr_array_add(sources, g_memdup2(&source, sizeof source));
    return true;
}

/* Folders that exist are taken as written: the one that holds the spec may have "[" in its name. */
static char *quote_existing_folders(const char *pattern)
{
    GString *quoted = g_string_new(NULL);
    const char *rest = pattern;

    for (const char *slash = strchr(pattern + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *folder = g_strndup(pattern, slash - pattern);

        if (g_file_test(folder, G_FILE_TEST_IS_DIR))
            rest = slash;
    }
    for (const char *at = pattern; at < rest; at++)
        g_string_append_printf(quoted, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    return g_string_free(g_string_append(quoted, rest), false);
}

static int stop_unless_absent(const char *folder, int cause)
{
    return cause != ENOENT && cause != ENOTDIR;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static bool add_matches(GPtrArray *sources, const char *pattern, GError **error)
{
    if (strstr(pattern, "**"))
        return fail(error, SPIN_ERROR_INPUT, "%s: \"**\" is not supported; write a \"*/\" for each level", pattern);

    g_autofree char *quoted = quote_existing_folders(pattern);
    g_auto(glob_t) matches = {0};
    int outcome = glob(quoted, GLOB_NOSORT, stop_unless_absent, &matches);

    if (outcome == GLOB_NOMATCH)
        return fail(error, SPIN_ERROR_INPUT, "no file matches %s", pattern);
    if (outcome != 0)
        return fail(error, SPIN_ERROR_INPUT, "cannot list a folder of %s", pattern);
    /* glob() would sort by the locale, and the order of rows must not depend on that. */
    qsort(matches.gl_pathv, matches.gl_pathc, sizeof *matches.gl_pathv, compare_paths);
    for (size_t i = 0; i < matches.gl_pathc; i++)
        if (!add_file(sources, matches.gl_pathv[i], error))
            return false;
    return true;
}

GPtrArray *data_sources_find(const json_t *patterns, GError **error)
{
    g_autoptr(GPtrArray) sources = g_ptr_array_new_with_free_func(source_free);
    json_t *entry;
    size_t index;

    json_array_foreach (patterns, index, entry) {
        const char *pattern = json_string_value(entry);
        bool is_glob = strpbrk(pattern, "*?[") && !g_file_test(pattern, G_FILE_TEST_EXISTS);

        if (!(is_glob ? add_matches : add_file)(sources, pattern, error))
            return NULL;
    }
    return g_steal_pointer(&sources);
}
