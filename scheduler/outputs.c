/* What a command changed in SPIN_OUTPUT_DIR on nodes that do not see output_dir, brought home when the attempt ends. */
#include <glib/gstdio.h>

#include "scheduler/courier.h"
#include "syncset/file_set.h"

enum {
    FILES_AT_ONCE = 16
};

static char *staged_path(const Courier *courier, const Sender *sender, const char *name)
{
    return g_strconcat(courier->folder.staging, "/from-", sender->member->node, "/", name, NULL);
}

Whereabouts outputs_fetch(Courier *courier, Sender *sender)
{
    const char *name;
    json_t *entry;
    void *next;
    int coming = 0;

    sender->wanted = sender->wanted ?: json_copy(json_object_get(sender->outputs, "files"));
    json_object_foreach_safe (sender->wanted, next, name, entry) {
        g_autofree char *there = g_build_filename("output", name, NULL);
        g_autofree char *here = staged_path(courier, sender, name);
        Whereabouts file = !path_stays_inside(name) ? FILE_LOST
                           : !json_object_get(entry, "bytes")
                               ? FILE_HERE
                               : courier_fetch(courier, sender, there, here, json_get_int(entry, "bytes"), false);

        if (file == FILE_HERE)
            json_object_del(sender->wanted, name);
        else if (file == FILE_LOST || ++coming == FILES_AT_ONCE)
            return file;
    }
    return coming ? FILE_COMING : FILE_HERE;
}

static void delete_with_empty_folders(const char *path, const char *output_dir)
{
    g_autofree char *left = g_strdup(path);

    while (!g_str_equal(left, output_dir) && g_remove(left) == 0)
        *strrchr(left, '/') = '\0';
}

static bool put_in_place(const json_t *entry, const char *staged, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);

    if (!make_folder(parent, error))
        return false;
    if (json_get_string(entry, "link"))
        return file_set_make_link(entry, path, error);
    return file_set_stamp(entry, staged, error) && sync_path(staged, error) &&
           (g_rename(staged, path) == 0 || fail_errno(error, "cannot write %s", path)) && sync_path(parent, error);
}

/* `taken` has the names that lower ranks have sent; `written_here` says that a lower rank writes in output_dir itself.
 */
static bool merge_one(const Courier *courier, const Sender *sender, GHashTable *taken, bool written_here,
                      GError **error)
{
    const char *output_dir = courier->folder.spec->output_dir, *name;
    json_t *files = json_object_get(sender->outputs, "files"), *entry;

    /* Deletions go first, as a file may have become a folder. They take only what is as it was sent out. */
    json_object_foreach (files, name, entry) {
        g_autofree char *path = g_build_filename(output_dir, name, NULL);

        if (json_get_bool(entry, "deleted") && g_hash_table_add(taken, (char *)name) &&
            file_set_entry_matches(json_object_get(courier->folder.restore, name), path))
            delete_with_empty_folders(path, output_dir);
    }
    json_object_foreach (files, name, entry) {
        g_autofree char *path = g_build_filename(output_dir, name, NULL);
        g_autofree char *staged = staged_path(courier, sender, name);
        bool changed_here = g_file_test(path, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK) &&
                            !file_set_entry_matches(json_object_get(courier->folder.restore, name), path);

        if (!json_get_bool(entry, "deleted") && g_hash_table_add(taken, (char *)name) &&
            !(written_here && changed_here) && !put_in_place(entry, staged, path, error))
            return false;
    }
    return true;
}

bool outputs_merge(const Courier *courier, GError **error)
{
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    bool written_here = false;

    FOR_EACH (Sender, sender, courier->senders) {
        if (!json_object_size(sender->wanted) && !merge_one(courier, sender, taken, written_here, error))
            return false;
        written_here |= sender->ended && !sender->outputs;
    }
    return true;
}

bool outputs_check(const Courier *courier, bool finished, GError **error)
{
    FOR_EACH (Sender, sender, courier->senders) {
        const char *refusal = json_get_string(sender->outputs, "error");

        bool is_lost = sender->member->state == GANG_MISSING;

        if (refusal)
            return fail(error, SPIN_ERROR_INPUT, "what it wrote on node %s cannot come home: %s", sender->member->node,
                        refusal);
        if ((finished && !sender->ended) || ((finished || !is_lost) && json_object_size(sender->wanted)))
            return fail(error, SPIN_ERROR_SYSTEM, "what it wrote on node %s did not come home", sender->member->node);
    }
    return true;
}

void outputs_leave_on_nodes(const Courier *courier, GError **shortfall)
{
    FOR_EACH (Sender, sender, courier->senders) {
        Link *link = g_hash_table_lookup(courier->controller->links, sender->member->node);

        if (!json_object_size(json_object_get(sender->outputs, "files")) || !link || !link->transfers)
            continue;
        link_send(link, json_pack("{s:s, s:I, s:I}", "type", "keep", "job", (json_int_t)courier->job_id, "attempt",
                                  (json_int_t)courier->attempt));

        /* Another attempt would start from older output, as if this one had written nothing. */
        g_autoptr(GError) cause = g_steal_pointer(shortfall);
        fail(shortfall, SPIN_ERROR_INPUT, "%s; node %s keeps its copy as output-of-%s under its work_dir",
             cause->message, sender->member->node, courier->key);
    }
}
