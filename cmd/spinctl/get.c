/* `spinctl get` prints a spec as it was applied, with its defaults filled in. */
#include "cmd/spinctl/rpc/members.h"
#include "cmd/spinctl/verbs.h"
#include "syncset/spec/spec_yaml.h"

static void print_spec(const char *name, bool is_first)
{
    g_autoptr(AppliedSpec) applied = ASK(get_spec, name);
    g_autofree char *text = applied->job ? syncset_to_yaml(applied->job) : node_spec_to_yaml(applied->node);

    fprintf(data_stdout(), "%s%s", is_first ? "" : "---\n", text);
}

static int run(const Verb *verb, char **argv)
{
    g_autofree char *format = NULL;
    GOptionEntry options[] = {{"output", 'o', 0, G_OPTION_ARG_STRING, &format, "The format [yaml]", "yaml"}, {0}};
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){options, 1, 1}, NULL);

    if (format && g_ascii_strcasecmp(format, "yaml") != 0)
        die(EXIT_BAD_INPUT, "-o takes yaml, not \"%s\"", format);

    /* A name that is no job's may be a node's. */
    g_autoptr(NamedJobs) named = CALL(spin_client(), expand_name, NULL, names[0]);
    for (char **first = named ? named->jobs : names, **name = first; *name; name++)
        print_spec(*name, name == first);
    return EXIT_DONE;
}

const Verb verb_get = {"get",
                       "NAME",
                       "Print a job's or a node's spec as applied, with its defaults filled in",
                       run,
                       "spinctl get wikitext -o yaml > again.yaml",
                       .acts_on_jobs = true};
