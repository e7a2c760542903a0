#include "tests/unit/test_folder.h"

#include "syncset/base/files.h"

static char *folder;

static void remove_folder(void *unused)
{
    g_assert_true(remove_tree(folder, NULL));
    g_clear_pointer(&folder, g_free);
}

const char *test_folder(void)
{
    if (!folder) {
        folder = g_dir_make_tmp("spin-test-XXXXXX", NULL);
        g_assert_nonnull(folder);
        g_test_queue_destroy(remove_folder, NULL);
    }
    return folder;
}
