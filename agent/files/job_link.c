#include "agent/files/job_link.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "syncset/base/tree.h"
#include "syncset/protocol/output_names.h"

bool job_link_renew(const GangFolder *gang, GError **error)
{
    g_autofree char *target = g_file_read_link(gang->link, NULL);

    if (g_strcmp0(target, gang->job_folder) == 0)
        return lutimes(gang->link, NULL), true;
    return symlink(gang->job_folder, gang->link) == 0 ||
           fail(error, SPIN_ERROR_SYSTEM, "the link %s was replaced; what it writes there comes home at the end",
                gang->link);
}

static bool copy(const char *from, const ListingEntry *entry, const char *to, GError **error)
{
    if (entry->kind == ENTRY_LINK)
        return symlink(entry->target, to) == 0 || fail_errno(error, "cannot link %s", to);

    g_auto(Fd) source = open(from, O_RDONLY | O_CLOEXEC),
               target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    g_autoptr(Hasher) hasher = hasher_new();
    if (source < 0 || target < 0)
        return fail_errno(error, "cannot copy %s to %s", from, to);
    return tree_copy_range(source, 0, entry->bytes, hasher, target, from, error) && tree_stamp(to, entry, error);
}

/* The command did not see what had that name, such as the start of its log, so that gets a "~". */
static TreeStep move_in(const char *path, ListingEntry *entry, void *files, GError **error)
{
    g_autofree char *place = g_build_filename(files, entry->name, NULL);
    g_autoptr(GString) backup = g_string_new(place);
    struct stat status;

    if (!path_is_within(entry->name, OUTPUT_TREE) && !path_is_within(entry->name, WORK_TREE))
        return TREE_SKIP;
    if (entry->kind == ENTRY_FOLDER && lstat(place, &status) == 0 && S_ISDIR(status.st_mode))
        return TREE_ENTER;
    while (lstat(backup->str, &status) == 0)
        g_string_append_c(backup, '~');
    if (rename(place, backup->str) != 0 && errno != ENOENT)
        return fail_errno(error, "cannot move %s aside", place), TREE_FAILED;
    if (rename(path, place) == 0)
        return TREE_SKIP;
    return (entry->kind == ENTRY_FOLDER ? make_folder(place, error) : copy(path, entry, place, error)) ? TREE_ENTER
                                                                                                       : TREE_FAILED;
}

bool job_link_recover(const GangFolder *gang, GError **error)
{
    bool is_of_earlier_agent = !gang->work && !gang->workdir;
    struct stat status;

    if (!(gang->has_link || is_of_earlier_agent) || lstat(gang->link, &status) != 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != geteuid())
        return true;
    if (!tree_walk(gang->link, "", move_in, (char *)gang_folder_files(gang), error))
        return false;
    remove_tree(gang->link, NULL);
    return true;
}
