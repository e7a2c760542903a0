#include "scheduler/sync/merge.h"

#include <fcntl.h>
#include <glib/gstdio.h>

#include "syncset/base/files.h"
#include "tests/unit/test_folder.h"

enum {
    WRITERS = 3
};

typedef struct {
    Merge *merge;
    int64_t now_us;
} Home;

static void set_up(Home *home, const void *unused)
{
    *home = (Home){merge_new("out", NULL, WRITERS)};
    g_assert_true(g_chdir(test_folder()) == 0 && make_folder("out", NULL));
}

static void tear_down(Home *home, const void *unused)
{
    merge_free(home->merge);
}

static void put(const char *folder, const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(folder, name, NULL), *parent = g_path_get_dirname(path);

    g_assert_true(make_folder(parent, NULL));
    g_assert_true(g_file_set_contents(path, text, -1, NULL));
}

/* A NULL text is a deletion. */
static json_t *announce(Home *home, int writer, const char *name, const char *text)
{
    json_t *files = text ? json_pack("{s:{s:I, s:I}}", name, "bytes", (json_int_t)strlen(text), "modified_us",
                                     (json_int_t)++home->now_us)
                         : json_pack("{s:{s:b}}", name, "deleted", true);

    merge_announce(home->merge, writer, files);
    return files;
}

static void deliver(Home *home, int writer, const char *name, const char *text)
{
    g_autoptr(json_t) files = announce(home, writer, name, text);
    g_autoptr(GError) error = NULL;

    if (text)
        put("staged", name, text);
    merge_files(home->merge, writer, files, "staged", &error);
    g_assert_no_error(error);
}

static void expect(const char *name, const char *expected)
{
    g_autofree char *path = g_build_filename("out", name, NULL), *text = NULL;

    g_file_get_contents(path, &text, NULL, NULL);
    g_assert_cmpstr(text, ==, expected);
}

static void test_the_lowest_rank_wins_in_any_order(Home *home, const void *unused)
{
    for (int order = 0; order < WRITERS * WRITERS * WRITERS; order++) {
        g_autofree char *name = g_strdup_printf("clash-%d", order);
        char lowest[] = "9";

        for (int left = order, turn = 0; turn < WRITERS; turn++, left /= WRITERS) {
            char text[] = {(char)('0' + left % WRITERS), '\0'};

            deliver(home, left % WRITERS, name, text);
            *lowest = MIN(*lowest, *text);
            expect(name, lowest);
        }
    }
    deliver(home, 0, "kept", "0");
    deliver(home, 1, "kept", "1");
    deliver(home, 1, "kept", NULL);
    expect("kept", "0");
}

static void test_a_rank_that_writes_at_home_has_its_place(Home *home, const void *unused)
{
    g_autoptr(json_t) again = json_object();

    merge_note_shared(home->merge, 1);
    deliver(home, 2, "a", "first");
    deliver(home, 2, "a", "second");
    expect("a", "second");
    put("out", "a", "from 1");
    deliver(home, 2, "a", "third");
    expect("a", "from 1");

    deliver(home, 0, "b", "from 0");
    deliver(home, 0, "c", "from 0");
    put("out", "b", "from 1");
    merge_reclaim(home->merge, 0, again);
    g_assert_true(json_object_size(again) == 1 && json_object_get(again, "b"));
}

static void test_a_file_written_in_the_same_tick_is_not_taken_for_a_copy(Home *home, const void *unused)
{
    g_auto(Fd) file = open("out/clash", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct stat status;

    merge_note_shared(home->merge, 0);
    g_assert_true(write(file, "0", 1) == 1 && fstat(file, &status) == 0);
    home->now_us = status.st_mtim.tv_sec * G_USEC_PER_SEC + status.st_mtim.tv_nsec / 1000 - 1;
    deliver(home, 1, "clash", "1");
    expect("clash", "0");
}

static void test_only_what_spin_put_there_is_deleted(Home *home, const void *unused)
{
    deliver(home, 0, "save/a", "delivered");
    json_decref(announce(home, 0, "save/a", "never delivered"));
    deliver(home, 0, "save/a", NULL);
    g_assert_cmpint(file_size("out/save"), ==, -1);

    deliver(home, 0, "notes", "the command's");
    put("out", "notes", "the user's");
    deliver(home, 0, "notes", NULL);
    expect("notes", "the user's");
}

static bool replace(Home *home, const char *old, const char *new)
{
    g_autoptr(json_t) files = announce(home, 0, new, "new");

    json_object_update_new(files, announce(home, 0, old, NULL));
    put("staged", new, "new");

    bool merged = merge_files(home->merge, 0, files, "staged", NULL);
    g_assert_true(remove_tree("staged", NULL));
    return merged;
}

static void test_deletions_go_last_unless_they_are_in_the_way(Home *home, const void *unused)
{
    deliver(home, 0, "save", "old");
    put("out", "taken", "the user's");
    g_assert_false(replace(home, "save", "taken/model"));
    expect("save", "old");
    g_assert_true(replace(home, "save", "save/model"));
    expect("save/model", "new");
    g_assert_true(replace(home, "save/model", "save"));
    expect("save", "new");
}

static void deliver_link(Home *home, const char *name, const char *target)
{
    g_autoptr(json_t) files = json_pack("{s:{s:s}}", name, "link", target);

    merge_announce(home->merge, 0, files);
    g_assert_true(merge_files(home->merge, 0, files, "staged", NULL));
}

static void test_nothing_is_deleted_or_replaced_through_a_link(Home *home, const void *unused)
{
    deliver(home, 0, "latest/model", "weights");
    g_assert_cmpint(g_rename("out/latest", "out/step2"), ==, 0);
    deliver_link(home, "latest", "step2");
    deliver(home, 0, "latest/model", NULL);
    expect("step2/model", "weights");

    g_autoptr(json_t) files = announce(home, 0, "latest/model", "other");
    put("staged", "latest/model", "other");
    g_assert_false(merge_files(home->merge, 0, files, "staged", NULL));
    expect("step2/model", "weights");
}

static void test_a_file_outlives_a_lower_ranks_of_its_name(Home *home, const void *unused)
{
    g_autoptr(json_t) again = json_object();

    deliver(home, 0, "replaced", "0");
    deliver(home, 1, "replaced", "1");
    deliver(home, 0, "replaced", NULL);
    deliver(home, 1, "untouched", "1");
    json_decref(announce(home, 0, "untouched", "0"));
    deliver(home, 0, "untouched", NULL);
    expect("untouched", "1");
    deliver(home, 0, "lost", "0");
    deliver(home, 1, "lost", "1");
    merge_reclaim(home->merge, 1, again);
    g_assert_true(json_object_size(again) == 1 && json_object_get(again, "replaced"));
}

static void test_what_is_at_home_is_known_after_many_failed_deltas(Home *home, const void *unused)
{
    merge_note_shared(home->merge, 0);
    deliver(home, 1, "state", "first");
    for (int i = 0; i < 10; i++)
        json_decref(announce(home, 1, "state", "never delivered"));
    deliver(home, 1, "state", "last");
    expect("state", "last");
}

static void test_home_may_keep_whole_seconds(Home *home, const void *unused)
{
    home->now_us = 5 * G_USEC_PER_SEC + 500;
    deliver(home, 0, "save", "old");
    g_assert_cmpint(utimensat(AT_FDCWD, "out/save", (struct timespec[]){{5}, {5}}, 0), ==, 0);
    deliver(home, 0, "save", NULL);
    expect("save", NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/merge/lowest-rank", Home, NULL, set_up, test_the_lowest_rank_wins_in_any_order, tear_down);
    g_test_add("/merge/writer-at-home", Home, NULL, set_up, test_a_rank_that_writes_at_home_has_its_place, tear_down);
    g_test_add("/merge/deletions", Home, NULL, set_up, test_only_what_spin_put_there_is_deleted, tear_down);
    g_test_add("/merge/order", Home, NULL, set_up, test_deletions_go_last_unless_they_are_in_the_way, tear_down);
    g_test_add("/merge/links", Home, NULL, set_up, test_nothing_is_deleted_or_replaced_through_a_link, tear_down);
    g_test_add("/merge/withdrawn-claim", Home, NULL, set_up, test_a_file_outlives_a_lower_ranks_of_its_name, tear_down);
    g_test_add("/merge/failed-deltas", Home, NULL, set_up, test_what_is_at_home_is_known_after_many_failed_deltas,
               tear_down);
    g_test_add("/merge/whole-seconds", Home, NULL, set_up, test_home_may_keep_whole_seconds, tear_down);
    g_test_add("/merge/same-tick", Home, NULL, set_up, test_a_file_written_in_the_same_tick_is_not_taken_for_a_copy,
               tear_down);
    return g_test_run();
}
