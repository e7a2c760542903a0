/* Kills or fails a save at each of its calls in turn, by standing in for the C library's functions. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "syncset/run/checkpoint_index.h"
#include "tests/unit/syncset/support/checkpoint_sample.h"

#define LIBC(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

typedef enum {
    FAULT_KILL,
    FAULT_ERROR,
} Fault;

enum {
    EXIT_UNDISTURBED = 10,
};

static Fault fault;
static int calls_to_fault; /* 0: none is due */
static GPtrArray *journal; /* "fsync NAME" and "rename NAME", while it is kept */

static bool failure_count(void)
{
    if (calls_to_fault == 0 || --calls_to_fault > 0)
        return false;
    if (fault == FAULT_KILL)
        raise(SIGKILL);
    errno = EIO;
    return true;
}

static void note(const char *call, const char *path)
{
    g_autofree char *name = g_path_get_basename(path);

    if (journal)
        g_ptr_array_add(journal, g_strconcat(call, " ", name, NULL));
}

ssize_t write(int fd, const void *data, size_t bytes)
{
    if (calls_to_fault == 1)
        LIBC(write)(fd, data, bytes / 2);
    return failure_count() ? -1 : LIBC(write)(fd, data, bytes);
}

/* A killed process loses nothing that it wrote, so the disk can be spared. The journal shows what was asked for. */
int fsync(int fd)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = g_file_read_link(link, NULL);

    note("fsync", path);
    return failure_count() ? -1 : 0;
}

int rename(const char *from, const char *to)
{
    note("rename", to);
    return failure_count() ? -1 : LIBC(rename)(from, to);
}

int remove(const char *path)
{
    return failure_count() ? -1 : LIBC(remove)(path);
}

int mkdir(const char *path, mode_t mode)
{
    return failure_count() ? -1 : LIBC(mkdir)(path, mode);
}

static bool export_step(const char *output, int64_t step)
{
    g_autofree char *path = checkpoint_path(output, step);
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, NULL);

    return checkpoint_export(checkpoint, output, NULL);
}

static GBytes *exported(const char *output)
{
    g_autofree char *path = g_build_filename(output, "model.safetensors", NULL);

    return read_bytes(path);
}

/* Leaves checkpoints 1 and 2, and the export of 2. */
static void begin_history(const char *output)
{
    g_assert_true(remove_tree(output, NULL));
    g_assert_true(sample_save(output, 1, 2, 1, NULL) && sample_save(output, 2, 2, 2, NULL) && export_step(output, 2));
}

static bool rotate(const char *output)
{
    g_autoptr(CheckpointIndex) index = checkpoint_index_new(output, &(CheckpointJob){"sample"});

    return checkpoint_index_rotate(index, 1, NULL);
}

/* Saving twice supersedes the first. */
static bool go_on(const char *output)
{
    return sample_save(output, 3, 2, 3, NULL) && sample_save(output, 3, 3, 4, NULL) && rotate(output) &&
           export_step(output, 3);
}

/* False if the fault never struck, because there are fewer calls. */
static bool go_on_until_fault(const char *output, int call)
{
    pid_t child = fork();
    int status = 0;

    if (child == 0) {
        calls_to_fault = call;

        bool finished = go_on(output);

        _exit(calls_to_fault > 0 && finished ? EXIT_UNDISTURBED : 0);
    }
    g_assert_cmpint(waitpid(child, &status, 0), ==, child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_UNDISTURBED)
        return false;
    g_assert_cmpint(status, ==, fault == FAULT_KILL ? SIGKILL : 0);
    return true;
}

static void assert_all_whole(const char *output)
{
    g_autoptr(GArray) steps = checkpoints_list(output);

    for (size_t i = 0; i < steps->len; i++) {
        g_autofree char *path = checkpoint_path(output, g_array_index(steps, int64_t, i));
        g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, NULL);

        g_assert_nonnull(checkpoint);
        g_assert_true(checkpoint_verify(checkpoint, NULL));
    }
}

static void test_fault_at_each_call(const void *kind)
{
    g_autofree char *output = scratch_path("output");
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    int endings[4] = {0};

    fault = GPOINTER_TO_INT(kind);
    begin_history(output);

    g_autoptr(GBytes) old_weights = exported(output);

    g_assert_true(go_on(output));

    g_autoptr(GBytes) new_weights = exported(output);

    begin_history(output);
    for (int call = 1; go_on_until_fault(output, call); call++) {
        g_autoptr(GBytes) weights = exported(output);

        assert_all_whole(output);
        g_assert_true(g_bytes_equal(weights, old_weights) || g_bytes_equal(weights, new_weights));

        int64_t latest = latest_sample_step(output, notes);

        g_assert_true(latest == 2 || latest == 3);
        endings[latest]++;
        /* Whatever was left behind does not stand in the next attempt's way. */
        g_assert_true(go_on(output));
        g_assert_cmpint(latest_sample_step(output, notes), ==, 3);
        begin_history(output);
    }
    g_test_message("%d faults left step 2 as the latest, and %d step 3", endings[2], endings[3]);
    g_assert_cmpuint(notes->len, ==, 0);
    g_assert_cmpint(endings[2], >, 10);
    g_assert_cmpint(endings[3], >, 10);
}

static void test_all_is_synced_around_the_rename(void)
{
    static const char *const expected[] = {"fsync part-00000-of-00001.safetensors",
                                           "fsync config.json",
                                           "fsync manifest.json",
                                           "fsync staged",
                                           "rename checkpoint-1",
                                           "fsync output",
                                           NULL};
    g_autofree char *output = scratch_path("output");
    g_autofree char *staged = scratch_path("output/staged");
    g_autoptr(json_t) files = json_object();
    g_autoptr(GPtrArray) calls = g_ptr_array_new_with_free_func(g_free);

    g_assert_true(sample_stage(staged, 1, 1, 1, files, NULL));
    journal = calls;
    g_assert_true(sample_commit(output, staged, 1, files, NULL));
    journal = NULL;
    g_ptr_array_add(calls, NULL);
    g_assert_cmpstrv((char **)calls->pdata, expected);
}

static void test_full_disk(void)
{
    g_autofree char *output = scratch_path("output");
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    struct rlimit usual;
    int failures = 0;

    begin_history(output);
    signal(SIGXFSZ, SIG_IGN);
    g_assert_no_errno(getrlimit(RLIMIT_FSIZE, &usual));
    for (rlim_t room = 0;; room += 64, failures++) {
        g_autoptr(GError) error = NULL;

        /* In many small parts, so that at some size only the manifest does not fit. */
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){room, usual.rlim_max});
        sample_save(output, 2, 8, 5, &error);
        setrlimit(RLIMIT_FSIZE, &usual);
        g_assert_cmpint(latest_sample_step(output, notes), ==, 2);
        assert_all_whole(output);
        if (!error)
            break;
        assert_error_says(error, SPIN_ERROR_SYSTEM, g_strerror(EFBIG));
    }
    g_assert_cmpint(failures, >, 10);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/checkpoint/killed-at-each-call", GINT_TO_POINTER(FAULT_KILL), test_fault_at_each_call);
    g_test_add_data_func("/checkpoint/error-at-each-call", GINT_TO_POINTER(FAULT_ERROR), test_fault_at_each_call);
    g_test_add_func("/checkpoint/all-is-synced-around-the-rename", test_all_is_synced_around_the_rename);
    g_test_add_func("/checkpoint/full-disk", test_full_disk);
    return g_test_run();
}
