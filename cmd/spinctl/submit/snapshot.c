#include "cmd/spinctl/submit/snapshot.h"

#include "cmd/spinctl/rpc/ask.h"
#include "syncset/base/file_set.h"
#include "syncset/base/files.h"
#include "syncset/protocol/home.h"
#include "syncset/run/disk_estimate.h"
#include "trainer/prepare/memory_estimate.h"

struct Snapshots {
    Specs *specs;
    GHashTable *results; /* It has what result_folders gave for each folder. */
};

typedef struct {
    const char *blob_folder;
    json_t *files;
} Snapshot;

static bool take_file(const char *path, const char *name, const struct stat *status, void *data, GError **error)
{
    const Snapshot *snapshot = data;
    const char *earlier = file_set_get(snapshot->files, name).checksum;
    Blob blob;

    if (!blob_store_file(snapshot->blob_folder, path, &blob, error))
        return false;
    if (earlier && !g_str_equal(earlier, blob.checksum.hex))
        return fail(error, SPIN_ERROR_INPUT, "two files would both be %s in the working folder", name);
    return file_set_add(snapshot->files, name, blob_to_json(&blob), status, false, error);
}

/* What is under the spec's folder keeps its path from there; anything else, its own name. */
static char *name_in_working_folder(const char *path, const char *folder)
{
    g_autofree char *prefix = g_build_filename(folder, "/", NULL);

    return g_str_equal(path, folder)        ? g_strdup("")
           : g_str_has_prefix(path, prefix) ? g_strdup(path + strlen(prefix))
                                            : g_path_get_basename(path);
}

static Plan *snapshot_files(const SyncSet *spec, const char *folder, const char *const *skipped,
                            const char *blob_folder, GError **error)
{
    g_autoptr(json_t) files = json_object();

    for (size_t i = 0; i < json_array_size(spec->files); i++) {
        const char *path = json_string_value(json_array_get(spec->files, i));
        g_autofree char *name = name_in_working_folder(path, folder);
        g_autoptr(GError) fault = NULL;

        if (!walk_files(path, name, &(Walk){take_file, &(Snapshot){blob_folder, files}, skipped}, &fault)) {
            fail(error, SPIN_ERROR_INPUT, "spec.files: %s", fault->message);
            return NULL;
        }
    }
    return plan_new(g_steal_pointer(&files));
}

static Plan *snapshot_training(const SyncSet *spec, const char *blob_folder, GPtrArray *notes, GError **error)
{
    g_autoptr(Prepared) prepared = train_prepare(spec->train, blob_folder, error);
    Plan *plan = prepared ? plan_training(spec, prepared) : NULL;

    if (!plan || !notes)
        return plan;
    FOR_EACH (char, note, prepared->notes)
        g_ptr_array_add(notes, g_strdup_printf("%s: %s", spec->name, note));

    g_autofree char *warning = disk_estimate_warning(spec, plan);
    if (warning)
        g_ptr_array_add(notes, g_strdup_printf("%s: %s", spec->name, warning));
    return plan;
}

Plan *store_inputs(const SyncSet *spec, const char *folder, const char *const *skipped, GPtrArray *notes,
                   GError **error)
{
    g_autofree char *blob_folder = home_blobs(spin_home());

    return spec->train ? snapshot_training(spec, blob_folder, notes, error)
                       : snapshot_files(spec, folder, skipped, blob_folder, error);
}

static void refuse_clashes(const Specs *specs)
{
    g_autoptr(GHashTable) by_output_dir = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);

    FOR_EACH (SyncSet, spec, specs->syncsets) {
        const SyncSet *earlier = g_hash_table_lookup(by_output_dir, spec->output_dir);

        if (earlier && (spec->train || earlier->train))
            die(EXIT_BAD_INPUT, "%s and %s have one output_dir, %s", earlier->name, spec->name, spec->output_dir);
        g_hash_table_insert(by_output_dir, (char *)spec->output_dir, spec);
        g_hash_table_add(names, (char *)spec->name);
    }
    FOR_EACH (SyncSet, spec, specs->syncsets)
        if (syncset_sweep_name(spec) && g_hash_table_contains(names, syncset_sweep_name(spec)))
            die(EXIT_BAD_INPUT, "%s is the name of both a job and a sweep", syncset_sweep_name(spec));
}

Snapshots *snapshots_new(Specs *specs)
{
    Snapshots *snapshots = g_new(Snapshots, 1);

    refuse_clashes(specs);
    *snapshots = (Snapshots){specs, g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_strfreev)};
    return snapshots;
}

void snapshots_free(Snapshots *snapshots)
{
    g_hash_table_unref(snapshots->results);
    g_free(snapshots);
}

/* Results are left out of the `files: [.]` of specs in this folder, or every run would be an edit. */
static const char *const *result_folders(Snapshots *snapshots, const char *folder)
{
    if (!g_hash_table_contains(snapshots->results, folder)) {
        g_autoptr(GHashTable) paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

        g_hash_table_add(paths, g_build_filename(folder, "runs", NULL));
        g_hash_table_add(paths, g_strdup(spin_home()));
        FOR_EACH (SyncSet, spec, snapshots->specs->syncsets) {
            /* A sweep's whole folder counts, since it may hold members that the spec no longer lists. */
            g_autofree char *sweep_dir = syncset_sweep_name(spec) ? g_path_get_dirname(spec->output_dir) : NULL;

            g_hash_table_add(paths,
                             g_strdup(sweep_dir && !path_is_within(folder, sweep_dir) ? sweep_dir : spec->output_dir));
        }
        g_hash_table_insert(snapshots->results, (char *)folder, g_hash_table_get_keys_as_array(paths, NULL));
        g_hash_table_steal_all(paths);
    }
    return g_hash_table_lookup(snapshots->results, folder);
}

Plan *snapshots_take(Snapshots *snapshots, guint index, ApplyMode mode)
{
    Specs *specs = snapshots->specs;
    const SyncSet *spec = specs->syncsets->pdata[index];
    const char *folder = specs->folders->pdata[index];
    g_autoptr(GError) error = NULL;

    if (mode == APPLY_FRESH &&
        (path_is_within(folder, spec->output_dir) || path_is_within(spin_home(), spec->output_dir)))
        die(EXIT_BAD_INPUT, "%s: --fresh would move %s, which holds the spec or Spin's own folder", spec->name,
            spec->output_dir);
    if (g_file_test(spec->output_dir, G_FILE_TEST_IS_REGULAR))
        die(EXIT_BAD_INPUT, "%s: its output_dir, %s, is a file", spec->name, spec->output_dir);

    const char *const *skipped = json_array_size(spec->files) ? result_folders(snapshots, folder) : NULL;
    Plan *plan = store_inputs(spec, folder, skipped, specs->notes, &error);
    if (error)
        die(exit_code_for(error), "%s: %s", spec->name, error->message);
    return plan;
}
