/* spinctl starts quickly because it loads no web server, so it turns into spin-dashboard, which is in cmd/dashboard/.
 */
#include <errno.h>
#include <unistd.h>

#include "cmd/spinctl/client.h"
#include "syncset/base/files.h"
#include "syncset/base/units.h"

/* The view to open, as the page's links spell it. Asking also starts the controller. */
static char *first_view(const char *name)
{
    g_autoptr(json_t) members = ask_about("members", name ?: "");

    if (!name)
        return g_strdup("");
    if (json_is_array(members))
        return g_strconcat("#/?find=", name, NULL);
    json_decref(ask_about("job", name));
    return g_strconcat("#/job/", name, NULL);
}

static int run(const Verb *verb, char **argv)
{
    g_autofree char *port = NULL;
    GOptionEntry options[] = {
        {"port", 'p', 0, G_OPTION_ARG_STRING, &port, "Listen on this port of 127.0.0.1, not on any free one", "N"},
        {0}};
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){options, 0, 1}, NULL);

    if (port && !parse_count(port, G_MAXUINT16, &(int64_t){0}))
        die(EXIT_BAD_INPUT, "--port takes a number up to 65535, not \"%s\"", port);

    g_autofree char *program = sibling_program("spin-dashboard"), *view = first_view(names[0]);
    execl(program, program, port ?: "0", view, NULL);
    die(EXIT_JOB_FAILED, "cannot run %s: %s", program, g_strerror(errno));
}

const Verb verb_dashboard = {"dashboard", "[NAME]", "Serve a read-only web page of nodes, jobs, curves and logs", run,
                             "spinctl dashboard\nspinctl dashboard quickstart --port 8080"};
