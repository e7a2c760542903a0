/* Files may come and go between the walk that finds them and their packing. */
#include "syncset/base/snapshot.h"

#include "syncset/base/files.h"
#include "tests/unit/test_folder.h"

static bool store_with_missing(const char *name, int64_t bytes, StoredSnapshot *stored, GError **error)
{
    g_autofree char *kept = g_build_filename(test_folder(), "kept", NULL);
    g_autofree char *gone = g_build_filename(test_folder(), name, NULL);
    g_autofree char *blobs = g_build_filename(test_folder(), "blobs", NULL);
    g_autoptr(SnapshotDraft) draft = snapshot_draft_new();

    g_assert_true(make_folder(blobs, NULL));
    g_assert_true(g_file_set_contents(kept, "text", -1, NULL));
    snapshot_draft_add(draft, &(SnapshotItem){ENTRY_FILE, 0644, "gone", gone, bytes});
    snapshot_draft_add(draft, &(SnapshotItem){ENTRY_FILE, 0644, "kept", kept, 4});
    return snapshot_store(draft, blobs, stored, error);
}

static void test_a_file_that_vanishes_is_left_out(void)
{
    for (const int64_t *bytes = (const int64_t[]){10, 10 << 20, 0}; *bytes; bytes++) {
        g_autofree char *copy = g_strdup_printf("%s/copy-%" G_GINT64_FORMAT, test_folder(), *bytes);
        g_autofree char *kept = g_build_filename(copy, "kept", NULL), *gone = g_build_filename(copy, "gone", NULL);
        g_autofree char *blobs = g_build_filename(test_folder(), "blobs", NULL), *text = NULL;
        StoredSnapshot stored;

        g_assert_true(store_with_missing("gone", *bytes, &stored, NULL));
        g_assert_cmpint(stored.n_files, ==, 1);
        g_assert_true(snapshot_unpack(blobs, stored.inputs, copy, NULL));
        g_assert_true(g_file_get_contents(kept, &text, NULL, NULL));
        g_assert_cmpstr(text, ==, "text");
        g_assert_cmpint(file_size(gone), ==, -1);
        json_decref(stored.inputs);
    }
}

static void test_a_missing_pack_is_an_error(void)
{
    g_autoptr(GError) error = NULL;

    g_assert_false(store_with_missing("blobs/gone", 10, &(StoredSnapshot){0}, &error));
    g_assert_nonnull(strstr(error->message, "gone"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/snapshot/a_file_that_vanishes_is_left_out", test_a_file_that_vanishes_is_left_out);
    g_test_add_func("/snapshot/a_missing_pack_is_an_error", test_a_missing_pack_is_an_error);
    return g_test_run();
}
