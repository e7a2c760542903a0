#include "agent/files/inputs.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <utime.h>

#include "syncset/base/background.h"
#include "syncset/base/file_set.h"
#include "syncset/checkpoint/checkpoint.h"

/* One of a launch's file sets, and where it goes. */
typedef struct {
    json_t *files; /* NULL if it is not needed */
    const char *store, *folder;
    bool copied; /* since a command may change it */
} Part;

enum {
    N_PARTS = 3
};

static void list_parts(const Gang *gang, Part parts[N_PARTS])
{
    bool is_command = !gang->spec->train;

    parts[0] = (Part){json_object_get(gang->launch, "inputs"), "cache", is_command ? "work" : "inputs", is_command};
    parts[1] = (Part){gang->resume_in_place ? NULL : json_object_get(gang->launch, "resume"), "passing", "resume"};
    parts[2] = (Part){gang->shared ? NULL : json_object_get(gang->launch, "restore"), "passing", "output", true};
}

static bool uses_local_blobs(const Gang *gang, const Part *part)
{
    return json_get_bool(gang->launch, "local") && g_str_equal(part->store, "cache");
}

static char *stored_path(const Gang *gang, const Part *part, const json_t *entry)
{
    const char *checksum = json_get_string(entry, "checksum");

    return uses_local_blobs(gang, part) ? g_build_filename(json_get_string(gang->launch, "blob_folder"), checksum, NULL)
                                        : g_build_filename(gang->agent->folder, part->store, checksum, NULL);
}

/* A path that exists on both machines proves nothing; what is in the file does. */
static void see_what_is_shared(Gang *gang)
{
    g_autofree char *owner_path = g_build_filename(json_get_string(gang->launch, "staging"), STAGING_OWNER_FILE, NULL);
    g_autofree char *manifest_path =
        g_build_filename(json_get_string(gang->launch, "resume_path") ?: "/", CHECKPOINT_MANIFEST, NULL);
    const json_t *manifest = json_object_get(json_object_get(gang->launch, "resume"), CHECKPOINT_MANIFEST);
    g_autofree char *owner = NULL;
    Blob seen;

    gang->shared = json_get_bool(gang->launch, "local") ||
                   (g_file_get_contents(owner_path, &owner, NULL, NULL) && g_access(owner_path, W_OK) == 0 &&
                    g_strcmp0(owner, json_get_string(gang->launch, "token")) == 0);
    gang->resume_in_place = gang->shared && manifest && blob_of_file(manifest_path, &seen, NULL) &&
                            g_strcmp0(seen.checksum.hex, json_get_string(manifest, "checksum")) == 0;
}

bool inputs_survey(Gang *gang, GError **error)
{
    Part parts[N_PARTS];
    const char *name;
    json_t *entry;

    see_what_is_shared(gang);
    list_parts(gang, parts);
    for (const Part *part = parts; part < parts + N_PARTS; part++) {
        json_object_foreach (part->files, name, entry) {
            if (path_stays_inside(name) && json_get_string(entry, "link"))
                continue;
            if (!path_stays_inside(name) || !checksum_is_well_formed(json_get_string(entry, "checksum")))
                return fail(error, SPIN_ERROR_INPUT, "\"%s\" cannot be the name of an input", name);

            g_autofree char *path = stored_path(gang, part, entry);
            if (file_size(path) == json_get_int(entry, "bytes"))
                g_utime(path, NULL);
            else if (uses_local_blobs(gang, part))
                return fail(error, SPIN_ERROR_DAMAGED, "the snapshot of %s is gone; apply the job again", name);
            else
                g_hash_table_insert(gang->missing,
                                    g_build_filename(part->store, json_get_string(entry, "checksum"), NULL), entry);
        }
    }
    return true;
}

/* An input that has come whole, on its way into its store. Its name is "STORE/CHECKSUM". */
typedef struct {
    Agent *agent;
    char *name;
} Arrival;

static char *partial_path(const Agent *agent, const char *name)
{
    return g_strconcat(agent->folder, "/", name, ".part", NULL);
}

static void tell_gangs(Agent *agent, const char *name, const GError *error)
{
    g_autoptr(GList) gangs = g_hash_table_get_values(agent->gangs);

    for (GList *item = gangs; item; item = item->next) {
        Gang *gang = item->data;

        if (gang->state != GANG_PREPARING || !g_hash_table_remove(gang->missing, name))
            continue;
        if (error)
            gang_fail(gang, error);
        if (error || g_hash_table_size(gang->missing) == 0)
            gang_advance(gang);
    }
}

static bool admit(void *data, GError **error)
{
    const Arrival *arrival = data;
    g_autofree char *path = partial_path(arrival->agent, arrival->name);
    g_autofree char *store = g_path_get_dirname(path);
    Blob blob;

    return blob_store_move(store, path, &blob, error) &&
           (g_str_has_suffix(arrival->name, blob.checksum.hex) ||
            fail(error, SPIN_ERROR_DAMAGED, "an input does not match its checksum (%s)", arrival->name));
}

static void on_admitted(void *data, const GError *error)
{
    g_autofree Arrival *arrival = data;

    arrival->agent->next_trim_us = 0;
    tell_gangs(arrival->agent, arrival->name, error);
    g_hash_table_remove(arrival->agent->arriving, arrival->name);
}

static void on_fetched(const char *name, const GError *error, void *owner)
{
    Arrival arrival = {owner};

    if (error) {
        tell_gangs(arrival.agent, name, error);
        return;
    }
    arrival.name = g_strdup(name);
    g_hash_table_add(arrival.agent->arriving, arrival.name);
    run_in_background(admit, on_admitted, g_memdup2(&arrival, sizeof arrival));
}

void inputs_request(Gang *gang)
{
    Agent *agent = gang->agent;
    GHashTableIter missing;
    void *name, *entry;

    g_hash_table_iter_init(&missing, gang->missing);
    while (g_hash_table_iter_next(&missing, &name, &entry)) {
        g_autofree char *path = partial_path(agent, name);
        Fetch fetch = {name, path, json_get_int(entry, "bytes"), .done = on_fetched, .owner = agent};

        if (!g_hash_table_contains(agent->arriving, name) && transfers_fetch(agent->transfers, &fetch))
            on_fetched(name, NULL, agent);
    }
}

static bool copy_out(const char *stored, const char *path, const json_t *entry, GError **error)
{
    g_auto(Fd) from = open(stored, O_RDONLY | O_CLOEXEC),
               to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    ssize_t copied;

    while ((copied = sendfile(to, from, NULL, 1 << 30)) > 0)
        continue;
    return (copied == 0 || fail_errno(error, "cannot write %s", path)) && file_set_stamp(entry, path, error);
}

static bool place(const Gang *gang, const Part *part, const json_t *entry, const char *path, GError **error)
{
    if (json_get_string(entry, "link"))
        return file_set_make_link(entry, path, error);

    g_autofree char *stored = stored_path(gang, part, entry);
    if (part->copied)
        return copy_out(stored, path, entry, error);
    /* A hard link keeps the file for the gang, whatever happens to the cache. */
    return (uses_local_blobs(gang, part) ? symlink : link)(stored, path) == 0 ||
           fail_errno(error, "cannot link %s", path);
}

bool inputs_are_none(const Gang *gang)
{
    Part parts[N_PARTS];
    size_t files = 0;

    list_parts(gang, parts);
    for (const Part *part = parts; part < parts + N_PARTS; part++)
        files += json_object_size(part->files);
    return files == 0;
}

bool inputs_place(void *data, GError **error)
{
    const Gang *gang = data;
    Part parts[N_PARTS];
    const char *name;
    json_t *entry;

    list_parts(gang, parts);
    for (const Part *part = parts; part < parts + N_PARTS; part++) {
        g_autofree char *top = gang_path(gang, part->folder);

        if (json_is_object(part->files) && !make_folder(top, error))
            return false;
        json_object_foreach (part->files, name, entry) {
            g_autofree char *path = g_build_filename(top, name, NULL);
            g_autofree char *folder = g_path_get_dirname(path);

            if (!make_folder(folder, error) || !place(gang, part, entry, path, error))
                return false;
        }
    }
    return true;
}
