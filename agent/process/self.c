#include "agent/process/self.h"

#include <unistd.h>

#include "agent/process/processes.h"

/* It is our command line without our own arguments. On a node it starts with the loader that we brought. */
static GPtrArray *invocation;

void self_init(int argc)
{
    size_t bytes = 0;
    g_autofree char *line = process_file(getpid(), "cmdline", &bytes);

    invocation = g_ptr_array_new_with_free_func(g_free);
    for (size_t at = 0; line && at < bytes; at += strlen(line + at) + 1)
        g_ptr_array_add(invocation, g_strdup(line + at));
    g_ptr_array_set_size(invocation, MAX((int)invocation->len - (argc - 1), 0));
}

/*
 * A loader that is given a path heeds no LD_LIBRARY_PATH, by which the driver and NCCL find their own parts and
 * plugins. The path's first folder has the agent's libraries; the login's folders and Spin's fallback come after it.
 */
static void widen_library_path(char **argv, const char *folders)
{
    for (; folders && *folders && argv[0] && argv[1]; argv++)
        if (g_str_equal(argv[0], "--library-path")) {
            g_autofree char *path = argv[1];
            const char *rest = strchrnul(path, ':');

            argv[1] = g_strdup_printf("%.*s:%s%s", (int)(rest - path), path, folders, rest);
        }
}

GStrv self_command(const char *library_folders, const char *verb, const char *path)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();

    g_strv_builder_add(words, "/proc/self/exe");
    FOR_EACH (char, word, invocation)
        g_strv_builder_add(words, word);
    g_strv_builder_add_many(words, verb, path, NULL);

    GStrv argv = g_strv_builder_end(words);
    widen_library_path(argv, library_folders);
    return argv;
}

GStrv environ_update(GStrv environment, json_t *variables)
{
    const char *name;
    json_t *value;

    json_object_foreach (variables, name, value)
        environment = g_environ_setenv(environment, name, json_string_value(value), true);
    return environment;
}
