#include "syncset/protocol/log_file.h"

#include "tests/unit/test_folder.h"

#define MIB (INT64_C(1) << 20)

static char *read_at(const char *path, int64_t *offset)
{
    char text[16];
    ssize_t got = log_read(path, offset, text, sizeof text, NULL);

    g_assert_cmpint(got, >=, 0);
    return g_strndup(text, got);
}

/* The files are sparse: the writer skips to just before each boundary, and writes across it. */
static void test_the_start_and_the_end_stay(void)
{
    g_autofree char *path = g_build_filename(test_folder(), "rank-1.log", NULL);
    LogWriter log = {path, -1};

    g_assert_cmpint(log_size(path), ==, 0);
    log_append(&log, "first", 5);
    for (int64_t boundary = 128 * MIB; boundary <= 416 * MIB; boundary += 32 * MIB) {
        g_autoptr(json_t) sizes = json_object();
        g_autoptr(GDir) folder = NULL;
        int64_t kept = 0, offset = 128 * MIB;

        log.bytes = boundary - 2;
        log_append(&log, "..new", 5);
        g_assert_cmpint(log_size(path), ==, boundary + 3);

        log_list_files("rank-1.log", log.bytes, sizes);
        folder = g_dir_open(test_folder(), 0, NULL);
        for (const char *name; (name = g_dir_read_name(folder)); json_object_del(sizes, name)) {
            g_autofree char *file = g_build_filename(test_folder(), name, NULL);

            g_assert_cmpint(file_size(file), ==, json_integer_value(json_object_get(sizes, name)));
            kept += file_size(file);
        }
        g_assert_cmpint(json_object_size(sizes), ==, 0);
        g_assert_cmpint(kept, ==, MIN(boundary, 224 * MIB) + 3);

        g_autofree char *start = read_at(path, &(int64_t){0}), *after_gap = read_at(path, &offset);
        g_autofree char *past_end = read_at(path, &(int64_t){log.bytes});
        g_assert_cmpstr(start, ==, "first");
        g_assert_cmpstr(after_gap, ==, "new");
        g_assert_cmpint(offset, ==, MAX(128 * MIB, boundary - 96 * MIB));
        g_assert_cmpstr(past_end, ==, "");
    }
    fd_close(&log.fd);
}

static void test_a_single_long_file_is_read_whole(void)
{
    g_autofree char *path = g_build_filename(test_folder(), "rank-0.log", NULL);
    LogWriter log = {path, -1, 256 * MIB};

    g_assert_true(log_append_whole(&log, "last", 4, NULL));
    fd_close(&log.fd);

    g_autofree char *end = read_at(path, &(int64_t){256 * MIB});
    g_assert_cmpstr(end, ==, "last");
    g_assert_cmpint(log_size(path), ==, 256 * MIB + 4);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/log-file/start-and-end", test_the_start_and_the_end_stay);
    g_test_add_func("/log-file/single-long-file", test_a_single_long_file_is_read_whole);
    return g_test_run();
}
