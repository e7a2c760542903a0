#include "syncset/base/listing.h"

#include <glib/gstdio.h>
#include <unistd.h>

#include "syncset/base/tree.h"
#include "tests/unit/test_folder.h"

enum {
    NOBODY = 65534
};

static void put(const char *path, const char *text)
{
    g_autofree char *folder = g_path_get_dirname(path);

    g_assert_true(make_folder(folder, NULL) && g_file_set_contents_full(path, text, -1, 0, 0644, NULL));
}

static TreeStep add(const char *path, ListingEntry *entry, void *writer, GError **error)
{
    Blob blob = {0};

    g_assert_true(entry->kind != ENTRY_FILE || blob_of_file(path, &blob, NULL));
    entry->checksum = blob.checksum;
    entry->changed_ns = 0;
    entry->inode = entry->inode != 0;
    listing_add(writer, entry);
    return TREE_ENTER;
}

static Blob list(const char *folder)
{
    g_autoptr(ListingWriter) writer = listing_create("listing");
    Blob blob;

    g_assert_true(tree_walk(folder, "", add, writer, NULL));
    g_assert_true(listing_finish(writer, &blob, NULL));
    return blob;
}

static char *find_original(const ListingEntry *entry, int64_t *offset, void *unused)
{
    return g_build_filename("tree", entry->name, NULL);
}

static void test_a_tree_is_unpacked_as_it_was_listed(void)
{
    g_assert_cmpint(g_chdir(test_folder()), ==, 0);
    put("tree/a/f", "1");
    put("tree/a.b", "");
    put("tree/a b%\n\xff/...", "2");
    g_assert_true(make_folder("tree/empty", NULL) && symlink("no where", "tree/link") == 0 &&
                  link("tree/a/f", "tree/z") == 0);
    g_assert_true(g_chmod("tree/a.b", 0600) == 0 && g_chmod("tree/a", 0555) == 0);

    Blob original = list("tree");
    g_assert_true(tree_unpack("listing", "copy", find_original, NULL, NULL));
    g_assert_cmpstr(list("copy").checksum.hex, ==, original.checksum.hex);
}

static void test_a_listing_cannot_lead_outside(void)
{
#define LINE(kind, rest) kind " 755 0 0 0 0 0 0 - " rest "\n"
    static const char *const malformed[] = {LINE("d", "../a"),
                                            LINE("d", "/a"),
                                            LINE("d", "a//b"),
                                            LINE("d", "a%2F%2E%2E"),
                                            LINE("d", "a%00"),
                                            LINE("f", "a"),
                                            LINE("l", "a"),
                                            LINE("d", "b") LINE("d", "a"),
                                            LINE("l", "a /etc") LINE("x", "a/b") LINE("d", "a/c"),
                                            "d 755 0 0 0 0 0 0 - cut",
                                            NULL};

    g_assert_cmpint(g_chdir(test_folder()), ==, 0);
    for (const char *const *text = malformed; *text; text++) {
        g_autoptr(GError) error = NULL;

        put("listing", *text);
        listing_update("copy", "listing", true, &error);
        g_assert_error(error, SPIN_ERROR, SPIN_ERROR_DAMAGED);
    }
}

static void *remove_and_check(void *path)
{
    g_assert_true(remove_tree(path, NULL));
    g_assert_false(g_file_test(path, G_FILE_TEST_EXISTS));
    return NULL;
}

/* Root needs no right to write, so it gives itself up. */
static void test_two_remove_one_read_only_tree(void)
{
    bool is_root = geteuid() == 0;

    g_assert_true(g_chdir(test_folder()) == 0 && g_chmod(".", 0777) == 0 && (!is_root || seteuid(NOBODY) == 0));
    for (int i = 0; i < 500; i++) {
        g_autofree char *path = g_strdup_printf("tree/%d/%d", i % 50, i);

        put(path, "");
    }
    g_assert_true(g_chmod("tree/7", 0555) == 0 && g_chmod("tree/8", 0) == 0 && g_chmod("tree", 0500) == 0);

    GThread *other = g_thread_new(NULL, remove_and_check, "tree");
    remove_and_check("tree");
    g_thread_join(other);
    g_assert_true(!is_root || seteuid(0) == 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/listing/round-trip", test_a_tree_is_unpacked_as_it_was_listed);
    g_test_add_func("/listing/malformed", test_a_listing_cannot_lead_outside);
    g_test_add_func("/listing/remove-tree", test_two_remove_one_read_only_tree);
    return g_test_run();
}
