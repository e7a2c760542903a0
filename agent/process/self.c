/* Running this very program again, even if its file has since been replaced. */
#include "agent/agent.h"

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

GStrv agent_command(const Agent *agent, const char *library_folders, const char *verb, const char *path)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();

    g_strv_builder_add(words, "/proc/self/exe");
    g_strv_builder_addv(words, (const char **)agent->self);
    g_strv_builder_add_many(words, verb, path, NULL);

    GStrv argv = g_strv_builder_end(words);
    widen_library_path(argv, library_folders);
    return argv;
}

GStrv agent_environment(json_t *variables)
{
    GStrv environment = g_get_environ();
    const char *name;
    json_t *value;

    json_object_foreach (variables, name, value)
        environment = g_environ_setenv(environment, name, json_string_value(value), true);
    return environment;
}
