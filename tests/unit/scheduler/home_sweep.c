/* What a sweep of $SPIN_HOME spares, and the keys that are kept there. */
#include "scheduler/housekeeping/home_sweep.h"

#include "scheduler/store/private_file.h"
#include "syncset/base/blob_hold.h"
#include "syncset/protocol/home.h"
#include "tests/unit/scheduler/support/drive.h"
#include "tests/unit/test_folder.h"

static void ignore_changes(const Changes *changes, void *data)
{
}

static SweepResult sweep(State *state, bool is_thorough)
{
    SweepResult result;

    g_assert_true(home_sweep_run(home_sweep_new(state, (SweepOptions){is_thorough}, NULL), &result, NULL));
    return result;
}

/* Returns its path, once the file system's clock has moved on. */
static char *store(const char *folder, const char *text)
{
    Blob blob;

    g_assert_true(make_folder(folder, NULL) && blob_store_bytes(folder, text, strlen(text), &blob, NULL));

    char *path = g_build_filename(folder, blob.checksum.hex, NULL);
    g_autofree char *clock = g_strconcat(folder, "-clock", NULL);
    while (blobs_held_since(clock) <= blob_time_ns(path))
        g_usleep(1000);
    return path;
}

static void test_only_what_an_apply_has_stored_or_renewed_is_spared_until_it_ends(void)
{
    static const StateHandlers handlers = {ignore_changes};
    /* A state lasts as long as the process. */
    static State *volatile state;
    g_autofree char *blobs = home_blobs(test_folder());
    g_autofree char *unused = store(blobs, "unused"), *shared = store(blobs, "shared");

    state = state_open(test_folder(), &handlers, NULL, NULL);
    g_assert_cmpint(sweep(state, false).bytes, ==, 0);

    g_auto(Fd) hold = blobs_hold(blobs);
    g_free(store(blobs, "shared"));

    g_auto(Fd) later_hold = blobs_hold(blobs);
    g_autofree char *added = store(blobs, "new");
    g_assert_true(sweep(state, true).is_put_off);
    g_assert_true(file_size(unused) < 0 && file_size(shared) > 0 && file_size(added) > 0);

    fd_close(&hold);
    g_assert_cmpint(sweep(state, true).bytes, ==, strlen("shared"));
    fd_close(&later_hold);
    g_assert_false(sweep(state, true).is_put_off);
    g_assert_cmpint(file_size(added), <, 0);
}

static void test_an_attempt_has_one_random_key_and_a_command_none(void)
{
    Node *node = add_node("a1", 8, 8, 0);
    Job *job = apply("engine", ENGINE), *command = apply("command", COMMAND);
    g_autoptr(PrivateValues) first = private_file_for_node(test_folder(), job, node, NULL);
    g_autoptr(PrivateValues) again = private_file_for_node(test_folder(), job, node, NULL);
    g_autoptr(PrivateValues) commands = private_file_for_node(test_folder(), command, node, NULL);

    fail_once(job, 0);

    g_autoptr(PrivateValues) next = private_file_for_node(test_folder(), job, node, NULL);
    g_assert_cmpint(strlen(first->key), ==, 64);
    g_assert_cmpstr(again->key, ==, first->key);
    g_assert_cmpstr(next->key, !=, first->key);
    g_assert_null(commands->key);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/home/holds", test_only_what_an_apply_has_stored_or_renewed_is_spared_until_it_ends);
    add_test("/home/keys", test_an_attempt_has_one_random_key_and_a_command_none);
    return g_test_run();
}
