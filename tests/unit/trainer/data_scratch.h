/* Files in the running test's own folder. */
#pragma once

#include <string.h>

#include "syncset/base/files.h"
#include "syncset/base/json.h"
#include "tests/unit/test_folder.h"

/* Lasts until the test ends. */
static inline const char *in_scratch(const char *name)
{
    char *path = g_build_filename(test_folder(), name, NULL);
    g_autofree char *folder = g_path_get_dirname(path);

    g_assert_true(make_folder(folder, NULL));
    g_test_queue_free(path);
    return path;
}

static inline const char *put_bytes(const char *name, const char *content, size_t bytes)
{
    const char *path = in_scratch(name);

    g_assert_true(g_file_set_contents(path, content, (gssize)bytes, NULL));
    return path;
}

static inline const char *put_file(const char *name, const char *content)
{
    return put_bytes(name, content, strlen(content));
}

/* Turns ' into ", which spares JSON in C strings its backslashes. Lasts until the test ends. */
static inline const char *quoted(const char *text)
{
    char *copy = g_strdelimit(g_strdup(text), "'", '"');

    g_test_queue_free(copy);
    return copy;
}

static inline const char *tiny_tokenizer_path(void)
{
    return g_test_get_filename(G_TEST_DIST, "fixtures", "tiny-tokenizer", "tokenizer.json", NULL);
}

/* Checks and clears the error; ' in `words` stands for ". */
static inline void assert_refusal(GError **error, SpinError code, const char *words)
{
    if (!*error || !strstr((*error)->message, quoted(words)))
        g_error("expected an error with <%s>, got <%s>", quoted(words), *error ? (*error)->message : "none");
    g_assert_error(*error, SPIN_ERROR, (int)code);
    g_clear_error(error);
}
