#include "scheduler/bundle.h"

#include <sys/stat.h>

#include "syncset/blob.h"

static void bundle_file_free(void *pointer)
{
    g_autofree BundleFile *file = pointer;

    g_free(file->name);
    g_mapped_file_unref(file->contents);
}

/* A library is known by its size and time, which spares reading all of them at each start. */
static bool add_file(Bundle *bundle, Hasher *hasher, const char *name, const char *path, GError **error)
{
    BundleFile file = {.contents = g_mapped_file_new(path, false, error)};
    struct stat status = {0};

    if (!file.contents)
        return false;
    stat(path, &status);

    g_autofree char *facts = g_strdup_printf("%s %jd %jd.%ld\n", path, (intmax_t)status.st_size,
                                             (intmax_t)status.st_mtime, status.st_mtim.tv_nsec);
    hasher_add(hasher, facts, strlen(facts));
    file.name = g_strdup(name);
    bundle->bytes += g_mapped_file_get_length(file.contents);
    g_ptr_array_add(bundle->files, g_memdup2(&file, sizeof file));
    return true;
}

/* The loader lists "NAME => PATH (ADDRESS)" for a library, and "PATH (ADDRESS)" for itself. */
static bool gather(Bundle *bundle, const char *agent_path, GError **error)
{
    g_auto(GStrv) environment =
        g_environ_setenv(g_environ_unsetenv(g_get_environ(), "LD_PRELOAD"), "LD_TRACE_LOADED_OBJECTS", "1", true);
    g_autoptr(GRegex) line = g_regex_new("^\\s*(?:(\\S+) => )?(/.*) \\(0x", G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *listing = NULL;

    if (!g_spawn_sync(NULL, (char *[]){(char *)agent_path, NULL}, environment, 0, NULL, NULL, &listing, NULL, NULL,
                      error) ||
        !add_file(bundle, hasher, BUNDLE_PROGRAM, agent_path, error))
        return false;
    for (g_regex_match(line, listing, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        g_autofree char *path = g_match_info_fetch(match, 2);

        if (!add_file(bundle, hasher, *name && *name != '/' ? name : BUNDLE_LOADER, path, error))
            return false;
    }
    bundle->id = g_strdup_printf("%s-%.12s", SPIN_VERSION, hasher_result(hasher).checksum.hex);
    return true;
}

const Bundle *bundle_get(const char *agent_path, GError **error)
{
    static GMutex making;
    static Bundle bundle;

    g_mutex_lock(&making);
    if (!bundle.id) {
        bundle = (Bundle){.files = g_ptr_array_new_with_free_func(bundle_file_free)};
        if (!gather(&bundle, agent_path, error))
            g_ptr_array_unref(bundle.files);
    }
    const Bundle *made = bundle.id ? &bundle : NULL;
    g_mutex_unlock(&making);
    return made;
}
