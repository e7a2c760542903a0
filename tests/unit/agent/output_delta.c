#include "agent/files/output_delta.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "syncset/protocol/output_names.h"
#include "tests/unit/test_folder.h"

/* An output folder, and what a look at it finds. */
typedef struct {
    DeltaHistory history;
    bool loses_deltas, has_ended;
    int64_t now_us;
} Node;

static void set_up(Node *node, const void *unused)
{
    *node = (Node){.now_us = 1};
    g_assert_true(g_chdir(test_folder()) == 0 && make_folder("output", NULL) && g_chdir("output") == 0);
}

static void tear_down(Node *node, const void *unused)
{
    delta_history_clear(&node->history);
}

static void put(const char *name, const char *text)
{
    g_autofree char *folder = g_path_get_dirname(name);

    g_assert_true(make_folder(folder, NULL));
    g_assert_true(g_file_set_contents_full(name, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static pid_t fork_sleeper(void)
{
    pid_t child = fork();

    if (child == 0) {
        sleep(60);
        _exit(0);
    }
    return child;
}

/* A child that has the file open until `release`. */
static pid_t hold_open(const char *name, int flags)
{
    g_auto(Fd) fd = open(name, flags);

    g_assert_cmpint(fd, >=, 0);
    return fork_sleeper();
}

static pid_t hold_mapped(const char *name)
{
    Fd fd = open(name, O_RDWR);
    void *pages = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    g_assert_true(pages != MAP_FAILED);
    fd_close(&fd);

    pid_t child = fork_sleeper();
    munmap(pages, 1);
    return child;
}

static void release(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static void describe(const ListingEntry *entry, GString *words)
{
    g_autofree char *name = output_home_name(entry->name, NULL);
    g_autofree char *path =
        g_build_filename("../delta", entry->offset >= 0 ? OUTPUT_CONTENTS : output_key(entry).hex, NULL);
    g_autofree char *bytes = NULL;

    if (entry->kind == ENTRY_DELETED)
        g_string_append_printf(words, " -%s", name);
    else if (entry->kind == ENTRY_LINK)
        g_string_append_printf(words, " %s>%s", name, entry->target);
    else if (entry->offset == OFFSET_IN_PLACE)
        g_string_append_printf(words, " %s@", name);
    else if (entry->kind == ENTRY_FILE && g_file_get_contents(path, &bytes, NULL, NULL))
        g_string_append_printf(words, " %s%s%.*s", name, entry->kept_bytes ? "+" : "=",
                               (int)(entry->bytes - entry->kept_bytes), bytes + MAX(entry->offset, 0));
}

/*
 * One look, a second after the last. `expected` has "-NAME" for a deletion, "NAME=TEXT" for a copy, "NAME+TEXT" for
 * new bytes, "NAME@" for a file that is read in place, and "NAME>TARGET" for a link.
 */
static void look(Node *node, const char *expected)
{
    g_autoptr(GArray) supervisors = g_array_new(false, false, sizeof(pid_t));
    g_autoptr(GString) words = g_string_new(NULL);
    OutputScan scan = {"..", "../known", (const char *[]){"/tmp/job", NULL}, "/home/run", node->has_ended};
    pid_t self = getpid();

    g_array_append_val(supervisors, self);
    node->now_us += G_USEC_PER_SEC;

    g_autoptr(json_t) files =
        output_delta_pack(&node->history, &(DeltaRequest){scan, "../delta", false, supervisors, node->now_us}, NULL);
    g_autoptr(Listing) listing = listing_open(json_object_size(files) ? "../delta/" OUTPUT_LISTING : NULL);
    g_assert_nonnull(files);
    FOR_ENTRIES (entry, listing)
        describe(entry, words);
    g_assert_true(listing_check(listing, NULL));
    g_assert_cmpstr(g_strchug(words->str), ==, expected);
    g_assert_true(!json_object_size(files) ||
                  output_scan_note_delta(scan.known, "../delta/" OUTPUT_LISTING, !node->loses_deltas, NULL));
    g_assert_true(remove_tree("../delta", NULL));
}

static void settle(Node *node, const char *expected)
{
    look(node, "");
    look(node, expected);
}

static void test_changes_go_once_they_have_settled(Node *node, const void *unused)
{
    put("a", "1");
    look(node, "");
    put("deep/b", "2");
    settle(node, "a=1 deep/b=2");
    settle(node, "");
    g_assert_cmpint(g_rename("deep", "moved"), ==, 0);
    put("a", "longer");
    settle(node, "a=longer -deep -deep/b moved/b=2");
}

static void test_a_restless_folder_goes_in_the_end(Node *node, const void *unused)
{
    for (int length = 1; length <= 6; length++) {
        g_autofree char *text = g_strnfill(length, 'x');

        put("state", text);
        look(node, length < 6 ? "" : "state=xxxxxx");
    }
}

static void test_a_save_goes_whole_and_before_the_last_is_deleted(Node *node, const void *unused)
{
    put("saves/1/model", "old");
    settle(node, "saves/1/model=old");
    g_assert_true(remove_tree("saves/1", NULL));
    put("saves/2/model", "new");
    put("saves/2/shards/optimizer", "half");
    put("unrelated", "u");

    pid_t writer = hold_open("saves/2/shards/optimizer", O_WRONLY), reader = hold_open("unrelated", O_RDONLY);
    settle(node, "unrelated=u");
    settle(node, "");
    put("saves/2/shards/optimizer", "whole");
    release(writer);
    release(reader);
    settle(node, "-saves/1 -saves/1/model saves/2/model=new saves/2/shards/optimizer=whole");
}

static void test_a_file_that_stays_open_stops_holding_back_others(Node *node, const void *unused)
{
    put("run/database", "d");
    put("run/model", "m");

    pid_t writer = hold_open("run/database", O_RDWR);
    settle(node, "");
    node->now_us += INT64_C(300) * G_USEC_PER_SEC;
    look(node, "run/model=m");
    release(writer);
}

static void test_logs_go_while_they_are_open(Node *node, const void *unused)
{
    put("train.log", "l");
    put("history", "h");

    pid_t first = hold_open("train.log", O_WRONLY), second = hold_open("history", O_WRONLY | O_APPEND);
    look(node, "history=h train.log=l");
    put("train.log", "ll");
    look(node, "train.log+l");
    put("train.log", "anew");
    look(node, "train.log=anew");
    release(first);
    release(second);
}

static void test_a_change_that_keeps_size_and_time_is_seen(Node *node, const void *unused)
{
    const struct timespec times[] = {{1}, {1}};

    put("a", "1");
    put("b", "2");
    g_assert_true(utimensat(AT_FDCWD, "a", times, 0) == 0 && utimensat(AT_FDCWD, "b", times, 0) == 0);
    settle(node, "a=1 b=2");
    g_assert_cmpint(g_rename("b", "a"), ==, 0);
    settle(node, "a=2 -b");
    g_assert_cmpint(g_chmod("a", 0700), ==, 0);
    settle(node, "a+");
    put("a", "3");
    g_assert_cmpint(utimensat(AT_FDCWD, "a", times, 0), ==, 0);
    settle(node, "a=3");
    g_assert_cmpint(g_chmod("a", 0700), ==, 0);
    settle(node, "");
}

/* Later writes through the mapping would not change its time. */
static void test_a_mapped_file_counts_as_open(Node *node, const void *unused)
{
    put("array", "0");

    pid_t writer = hold_mapped("array");
    settle(node, "");
    release(writer);
    look(node, "array=0");
}

static void test_a_file_that_is_ever_rewritten_stops_holding_back_others(Node *node, const void *unused)
{
    put("run/progress", "p");
    put("run/model", "m");

    pid_t writer = hold_open("run/progress", O_WRONLY);
    settle(node, "");
    release(writer);
    put("run/progress", "pp");
    look(node, "");
    writer = hold_open("run/progress", O_WRONLY);
    node->now_us += INT64_C(300) * G_USEC_PER_SEC;
    look(node, "run/model=m");
    release(writer);
}

static void test_the_last_changes_cover_a_lost_delta(Node *node, const void *unused)
{
    put("kept.log", "1");
    put("gone.log", "g");
    look(node, "gone.log=g kept.log=1");
    node->loses_deltas = true;
    put("kept.log", "12");
    put("brief.log", "b");
    put("new.log", "n");
    g_assert_cmpint(g_unlink("gone.log"), ==, 0);
    settle(node, "brief.log=b -gone.log kept.log+2 new.log=n");
    g_assert_cmpint(g_unlink("brief.log"), ==, 0);
    put("large", "");
    g_assert_true(truncate("large", LARGE_OUTPUT_BYTES) == 0 && symlink("/tmp/job/output/large", "latest") == 0);
    node->has_ended = true;
    look(node, "-brief.log -gone.log kept.log+2 large@ latest>/home/run/large new.log=n");
}

static void test_a_purged_folder_deletes_nothing(Node *node, const void *unused)
{
    put("model", "m");
    settle(node, "model=m");
    g_assert_cmpint(g_rename("../output", "../purged"), ==, 0);
    settle(node, "");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/delta/settled", Node, NULL, set_up, test_changes_go_once_they_have_settled, tear_down);
    g_test_add("/delta/restless", Node, NULL, set_up, test_a_restless_folder_goes_in_the_end, tear_down);
    g_test_add("/delta/whole-save", Node, NULL, set_up, test_a_save_goes_whole_and_before_the_last_is_deleted,
               tear_down);
    g_test_add("/delta/always-open", Node, NULL, set_up, test_a_file_that_stays_open_stops_holding_back_others,
               tear_down);
    g_test_add("/delta/logs", Node, NULL, set_up, test_logs_go_while_they_are_open, tear_down);
    g_test_add("/delta/same-size-and-time", Node, NULL, set_up, test_a_change_that_keeps_size_and_time_is_seen,
               tear_down);
    g_test_add("/delta/mapped", Node, NULL, set_up, test_a_mapped_file_counts_as_open, tear_down);
    g_test_add("/delta/ever-rewritten", Node, NULL, set_up,
               test_a_file_that_is_ever_rewritten_stops_holding_back_others, tear_down);
    g_test_add("/delta/lost", Node, NULL, set_up, test_the_last_changes_cover_a_lost_delta, tear_down);
    g_test_add("/delta/purged", Node, NULL, set_up, test_a_purged_folder_deletes_nothing, tear_down);
    return g_test_run();
}
