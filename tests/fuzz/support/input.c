#include "tests/fuzz/support/input.h"

#include <fcntl.h>

#include "syncset/base/files.h"

static char *folder;

static void remove_folder(void)
{
    remove_tree(folder, NULL);
}

const char *input_folder(void)
{
    if (!folder) {
        folder = g_dir_make_tmp("spin-fuzz-XXXXXX", NULL);
        g_assert_nonnull(folder);
        atexit(remove_folder);
    }
    return folder;
}

const char *input_file(const char *name, const void *data, size_t bytes)
{
    g_autofree char *path = g_build_filename(input_folder(), name, NULL);
    g_auto(Fd) fd = remove_tree(path, NULL) ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;

    g_assert_true(fd >= 0 && write_fully(fd, data, bytes, path, NULL));
    return g_intern_string(path);
}

char *input_take_line(Text *input)
{
    const char *begin = input->begin, *end = memchr(begin, '\n', text_bytes(*input));

    input->begin = end ? end + 1 : input->end;
    return g_strndup(begin, (end ?: input->end) - begin);
}

bool accepted(bool has_result, const GError *error)
{
    g_assert_true(has_result == !error);
    return has_result;
}
