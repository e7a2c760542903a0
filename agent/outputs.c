#include <glib/gstdio.h>

#include "agent/gang.h"
#include "syncset/file_set.h"

typedef struct {
    json_t *unseen; /* of what was put back for this attempt */
    json_t *changed;
} Listing;

static bool list_file(const char *path, const char *name, const struct stat *status, void *data, GError **error)
{
    Listing *listing = data;
    bool unchanged = file_set_entry_matches(json_object_get(listing->unseen, name), path);

    json_object_del(listing->unseen, name);
    return unchanged || file_set_add(listing->changed, name, file_set_describe(path, status), status, true, error);
}

char *outputs_keep(const Gang *gang)
{
    g_autofree char *folder = gang_path(gang, "output");
    char *kept = g_strconcat(gang->agent->folder, "/output-of-", gang->key, NULL);

    g_rename(folder, kept);
    return kept;
}

void outputs_journal(Gang *gang)
{
    g_autofree char *folder = gang_path(gang, "output");
    g_autoptr(json_t) unseen = json_copy(json_object_get(gang->launch, "restore")), changed = json_object();
    g_autoptr(GError) error = NULL;
    const char *name;
    json_t *entry;

    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return;
    if (!walk_files(folder, "", &(Walk){list_file, &(Listing){unseen, changed}, .keeps_links = true}, &error)) {
        g_autofree char *kept = outputs_keep(gang);
        g_autofree char *message = g_strdup_printf("%s; it stays there in %s", error->message, kept);

        gang_journal(gang, json_pack("{s:s, s:{}, s:o}", "type", "outputs", "files", "error", json_text(message)));
        return;
    }
    json_object_foreach (unseen, name, entry)
        json_object_set_new(changed, name, json_pack("{s:b}", "deleted", true));
    gang_journal(gang, json_pack("{s:s, s:O}", "type", "outputs", "files", changed));
}
