#include "agent/files/inputs.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <utime.h>

#include "syncset/base/file_set.h"

/* One of a launch's file sets, and where it goes. */
typedef struct {
    const json_t *files; /* It is NULL if the node does not need them. */
    const char *store;   /* It is NULL if the controller's own blob folder is at hand. */
    const char *folder;
    bool is_copied; /* A command may change its files, so it gets no links to the store. */
} InputSet;

#define N_SETS 3

static void list_sets(const GangFolder *folder, InputSet sets[N_SETS])
{
    const Launch *launch = folder->launch;
    bool is_command = !launch->spec->train;

    sets[0] =
        (InputSet){launch->inputs, launch->local ? NULL : LASTING_STORE, is_command ? "work" : "inputs", is_command};
    sets[1] = (InputSet){folder->resume_in_place ? NULL : launch->resume, PASSING_STORE, "resume"};
    sets[2] = (InputSet){folder->shared ? NULL : launch->restore, PASSING_STORE, "output", true};
}

static char *stored_path(const GangFolder *folder, const InputSet *set, FileEntry file)
{
    return set->store ? g_build_filename(folder->agent_folder, set->store, file.checksum, NULL)
                      : g_build_filename(folder->launch->blob_folder, file.checksum, NULL);
}

bool inputs_find_missing(const GangFolder *folder, InputCache *cache, json_t *missing, GError **error)
{
    InputSet sets[N_SETS];

    list_sets(folder, sets);
    for (const InputSet *set = sets; set < sets + N_SETS; set++) {
        if (set->files && !file_set_check(set->files, error))
            return false;
        FOR_FILES (file, set->files) {
            if (file.link)
                continue;

            g_autofree char *name =
                set->store ? g_build_filename(set->store, file.checksum, NULL) : stored_path(folder, set, file);
            if (set->store && !cache_has(cache, name, file.bytes))
                json_object_set(missing, name, file.json);
            else if (!set->store && file_size(name) != file.bytes)
                return fail(error, SPIN_ERROR_DAMAGED, "the snapshot of %s is gone; apply the job again", file.name);
            else if (!set->store)
                g_utime(name, NULL);
        }
    }
    return true;
}

static bool copy_out(const char *stored, const char *path, FileEntry file, GError **error)
{
    g_auto(Fd) from = open(stored, O_RDONLY | O_CLOEXEC),
               to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    ssize_t copied;

    while ((copied = sendfile(to, from, NULL, 1 << 30)) > 0)
        continue;
    return (copied == 0 || fail_errno(error, "cannot write %s", path)) && file_set_stamp(file.json, path, error);
}

static bool place(const GangFolder *folder, const InputSet *set, FileEntry file, const char *path, GError **error)
{
    if (file.link)
        return file_set_make_link(file.json, path, error);

    g_autofree char *stored = stored_path(folder, set, file);
    if (set->is_copied)
        return copy_out(stored, path, file, error);
    /* A hard link keeps the file for the gang, whatever happens to the cache. */
    return (set->store ? link : symlink)(stored, path) == 0 || fail_errno(error, "cannot link %s", path);
}

bool inputs_place(const GangFolder *folder, GError **error)
{
    InputSet sets[N_SETS];

    list_sets(folder, sets);
    for (const InputSet *set = sets; set < sets + N_SETS; set++) {
        g_autofree char *top = gang_folder_path(folder, set->folder);

        if (set->files && !make_folder(top, error))
            return false;
        FOR_FILES (file, set->files) {
            g_autofree char *path = g_build_filename(top, file.name, NULL), *parent = g_path_get_dirname(path);

            if (!make_folder(parent, error) || !place(folder, set, file, path, error))
                return false;
        }
    }
    return true;
}
