#include "scheduler/sync/merge.h"

#include <glib/gstdio.h>
#include <unistd.h>

#include "scheduler/sync/earlier_output.h"
#include "syncset/base/file_set.h"
#include "syncset/base/tree.h"
#include "syncset/protocol/output_names.h"
#include "tests/unit/test_folder.h"

/* An output_dir, with three nodes whose files are in folders named after them. */
typedef struct {
    OutputPlace place;
    int shared; /* This node writes in output_dir itself. It may be UNSET. */
    int n_fetched;
} Home;

static void set_up(Home *home, const void *unused)
{
    static char *nodes[] = {"a", "b", "c", NULL};

    *home = (Home){
        {"home", "home/superseded/attempt-1", "home/superseded/attempt-1/replaced", .records = ".", .nodes = nodes},
        UNSET};
    g_assert_true(g_chdir(test_folder()) == 0 && make_folder("home", NULL));
}

static void put(const char *path, const char *text)
{
    g_autofree char *folder = g_path_get_dirname(path);

    g_assert_true(make_folder(folder, NULL) && g_file_set_contents_full(path, text, -1, 0, 0644, NULL));
}

static Blob blob_of(const char *text)
{
    g_autoptr(Hasher) hasher = hasher_new();

    hasher_add(hasher, text, strlen(text));
    return hasher_result(hasher);
}

/* Writes the node's copy too. A word is "-NAME", "NAME/", "NAME>TARGET", "NAME=TEXT" or "NAME=KEPT+NEW". */
static void add_word(ListingWriter *writer, GString *contents, const char *node, const char *word)
{
    static int64_t clock_ns = 1000000000;
    size_t length = strcspn(word, "=>") - g_str_has_suffix(word, "/");
    g_autofree char *name = g_strdup_printf(OUTPUT_TREE "/%.*s", (int)length - (*word == '-'), word + (*word == '-'));
    g_autofree char *path = g_build_filename(node, name, NULL);
    ListingEntry entry = {*word == '-' ? ENTRY_DELETED : ENTRY_FOLDER, name, .mode = 0755, .modified_ns = ++clock_ns};

    if (word[length] != '/' || !g_file_test(path, G_FILE_TEST_IS_DIR))
        remove_tree(path, NULL);
    if (word[length] == '>') {
        entry.kind = ENTRY_LINK;
        entry.target = word + length + 1;
    } else if (word[length] == '=') {
        g_auto(GStrv) parts = g_strsplit(word + length + 1, "+", 2);
        g_autofree char *text = g_strjoinv("", parts);

        entry = (ListingEntry){ENTRY_FILE,
                               name,
                               NULL,
                               0644,
                               blob_of(text).bytes,
                               blob_of(text).checksum,
                               clock_ns,
                               .offset = (int64_t)contents->len,
                               .kept_bytes = parts[1] ? (int64_t)strlen(parts[0]) : 0};
        g_string_append(contents, text + entry.kept_bytes);
        put(path, text);
    }
    listing_add(writer, &entry);
}

static void fetch(Home *home, const char *node, const json_t *wanted)
{
    FOR_FILES (file, wanted) {
        g_autofree char *from = g_build_filename(node, strchr(file.name, '/'), NULL), *text = NULL;
        g_autofree char *to = g_build_filename("staged", file.checksum, NULL);

        g_assert_true(g_file_get_contents(from, &text, NULL, NULL));
        put(to, text);
        home->n_fetched++;
    }
}

static void deliver(Home *home, int node, const char *words, bool is_last)
{
    g_assert_true(remove_tree("staged", NULL) && make_folder("staged", NULL));

    g_auto(GStrv) each = g_strsplit(words, " ", -1);
    g_autoptr(ListingWriter) writer = listing_create("listing");
    g_autoptr(GString) contents = g_string_new(NULL);
    MergeRequest request = {node, home->shared != UNSET && home->shared<node, home->shared> node, is_last, true};
    Blob listing;

    for (char **word = each; *word; word++)
        add_word(writer, contents, home->place.nodes[node], *word);
    g_assert_true(listing_finish(writer, &listing, NULL));

    g_autofree char *staged_listing = g_build_filename("staged", listing.checksum.hex, NULL);
    g_autoptr(json_t) files =
        json_pack("{s:o, s:{s:s}}", OUTPUT_LISTING, blob_to_json(&listing), OUTPUT_CONTENTS, "checksum", "contents");
    g_assert_cmpint(g_rename("listing", staged_listing), ==, 0);
    put("staged/contents", contents->str);
    for (bool is_merged = false; !is_merged;) {
        g_autoptr(json_t) wanted = NULL;
        g_autoptr(GError) error = NULL;

        merge_delta(&home->place, &request, files, "staged", &wanted, &error);
        g_assert_no_error(error);
        fetch(home, home->place.nodes[node], wanted);
        is_merged = !wanted;
    }
}

static void delta(Home *home, int node, const char *words)
{
    deliver(home, node, words, false);
}

static void end(Home *home)
{
    for (int node = 0; node < 3; node++)
        if (node != home->shared)
            deliver(home, node, "", true);
}

static TreeStep describe(const char *path, ListingEntry *entry, void *words, GError **error)
{
    g_autofree char *text = NULL;
    const char *name = g_str_has_prefix(entry->name, "superseded/attempt-1/")
                           ? entry->name + strlen("superseded/attempt-1")
                           : entry->name;

    if (entry->kind == ENTRY_LINK)
        g_string_append_printf(words, " %s>%s", name, entry->target);
    else if (g_file_get_contents(path, &text, NULL, NULL))
        g_string_append_printf(words, " %s=%s", name, text);
    return g_str_equal(name, PRIVATE_FOLDER) ? TREE_SKIP : TREE_ENTER;
}

/* The names of what has been set aside start with "/". */
static void expect(const char *expected)
{
    g_autoptr(GString) words = g_string_new(NULL);

    g_assert_true(tree_walk("home", "", describe, words, NULL));
    g_assert_cmpstr(g_strchug(words->str), ==, expected);
}

static void test_the_lowest_rank_wins_in_any_order(Home *home, const void *order)
{
    static const char *const words[] = {"alike=same clash=0", "alike=same clash=1", "alike=same clash=2"};

    for (const char *node = order; *node; node++)
        delta(home, *node - '0', words[*node - '0']);
    expect("alike=same clash=0 /b/clash=1 /c/clash=2");
    delta(home, 1, "clash=1+1");
    delta(home, 2, "-alike clash=0");
    end(home);
    expect("alike=same clash=0 /b/clash=11");
    g_assert_cmpint(home->n_fetched, ==, 0);
}

static void test_a_file_outlives_a_lower_ranks_of_its_name(Home *home, const void *unused)
{
    delta(home, 0, "alike=same lock=0");
    delta(home, 1, "alike=same lock=1");
    delta(home, 0, "-alike -lock");
    end(home);
    expect("alike=same lock=1");
    g_assert_false(g_file_test("home/superseded", G_FILE_TEST_EXISTS));
}

static void test_a_folder_loses_to_a_lower_ranks_file(Home *home, const void *unused)
{
    delta(home, 0, "x=0 y/ y/f=0");
    delta(home, 1, "x/ x/f=1 y=1");
    end(home);
    expect("/b/x/f=1 /b/y=1 x=0 y/f=0");
}

static void test_a_rank_that_writes_at_home_has_its_place(Home *home, const void *unused)
{
    home->shared = 1;
    delta(home, 0, "first=0");
    put("home/first", "1");
    put("home/alike", "same");
    put("home/second", "1");
    delta(home, 2, "alike=same own=2 second=2");
    delta(home, 2, "-alike own=22");
    end(home);
    expect("alike=same first=0 own=22 second=1 /c/second=2 /replaced/first=1");
}

static void test_only_the_commands_own_version_is_deleted_or_replaced(Home *home, const void *unused)
{
    put("home/earlier", "e");

    g_autoptr(json_t) restore = earlier_output_prepare(&home->place, "home/.spin/token", false, true, NULL);
    g_assert_nonnull(restore);
    delta(home, 0, "d/ d/own=1 edited=1 rewritten=1");
    put("home/d/users", "u");
    put("home/edited", "u");
    put("home/rewritten", "u");
    delta(home, 0, "-d -d/own -d/users -earlier -edited rewritten=2");
    put("home/rewritten", "v");
    delta(home, 0, "rewritten=3");
    expect("d/users=u edited=u rewritten=3 /replaced/rewritten=u /replaced/rewritten.1=v");
}

static void test_a_log_grows_whatever_the_user_does_to_it(Home *home, const void *unused)
{
    delta(home, 0, "log=1");
    delta(home, 0, "log=1+2");
    delta(home, 0, "log=1+2");
    g_assert_cmpint(link("home/log", "home/backup"), ==, 0);
    delta(home, 0, "log=12+3");
    expect("backup=12 log=123");
    g_assert_cmpint(home->n_fetched, ==, 0);
    put("home/log", "");
    delta(home, 0, "log=123+4");
    put("home/log", "1x34");
    delta(home, 0, "log=1234+5");
    expect("backup=12 log=12345 /replaced/log=1x34");
}

static void test_files_folders_and_links_replace_each_other(Home *home, const void *unused)
{
    put("elsewhere/f", "1");
    delta(home, 0, "file=1 folder/ folder/f=1 link>../elsewhere moved/ moved/f=1");
    g_assert_true(remove_tree("home/moved", NULL) && symlink("../elsewhere", "home/moved") == 0);
    delta(home, 0, "file/ file/f=2 folder=2 -folder/f link/ link/f=2 -moved -moved/f");
    expect("file/f=2 folder=2 link/f=2 moved>../elsewhere");
    g_assert_cmpint(file_size("elsewhere/f"), ==, 1);
}

static void test_a_leftover_touches_nothing_else(Home *home, const void *unused)
{
    put("home/log", "1");
    put("home/old", "o");
    home->place.is_leftover = true;
    deliver(home, 0, "log=1+2 -old", true);
    expect("log=1 old=o /a/log=12");
}

static void test_the_first_releases_files_are_taken(Home *home, const void *unused)
{
    g_autoptr(json_t) files =
        json_loads("{\"d/f\": {\"bytes\": 1}, \"l\": {\"link\": \"d\"}, \"old\": {\"deleted\": true}}", 0, NULL);
    json_t *wanted = NULL;

    delta(home, 0, "old=o");
    put("staged/d/f", "1");
    g_assert_true(merge_delta(&home->place, &(MergeRequest){0}, files, "staged", &wanted, NULL) && !wanted);
    expect("d/f=1 l>d");
}

#define ADD(path, test) g_test_add(path, Home, NULL, set_up, test, NULL)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (const char *const *order = (const char *[]){"012", "021", "102", "120", "201", "210", NULL}; *order; order++) {
        g_autofree char *path = g_strconcat("/merge/lowest-rank/", *order, NULL);

        g_test_add(path, Home, g_intern_string(*order), set_up, test_the_lowest_rank_wins_in_any_order, NULL);
    }
    ADD("/merge/outlives", test_a_file_outlives_a_lower_ranks_of_its_name);
    ADD("/merge/folder-against-file", test_a_folder_loses_to_a_lower_ranks_file);
    ADD("/merge/shared", test_a_rank_that_writes_at_home_has_its_place);
    ADD("/merge/own-version", test_only_the_commands_own_version_is_deleted_or_replaced);
    ADD("/merge/log", test_a_log_grows_whatever_the_user_does_to_it);
    ADD("/merge/kinds", test_files_folders_and_links_replace_each_other);
    ADD("/merge/leftover", test_a_leftover_touches_nothing_else);
    ADD("/merge/first-release", test_the_first_releases_files_are_taken);
    return g_test_run();
}
