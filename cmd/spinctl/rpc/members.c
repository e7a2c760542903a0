#include "cmd/spinctl/rpc/members.h"

GStrv ask_for_jobs_named(char *const *names)
{
    g_autoptr(GStrvBuilder) jobs = g_strv_builder_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (; *names; names++) {
        g_autoptr(NamedJobs) named = ASK(expand_name, *names);

        for (char **job = named->jobs; *job; job++)
            if (g_hash_table_add(seen, g_strdup(*job)))
                g_strv_builder_add(jobs, *job);
    }
    return g_strv_builder_end(jobs);
}

bool is_single_job(char *const *names, char *const *jobs)
{
    return !names[1] && g_str_equal(jobs[0], names[0]);
}

static void print_as_json(const JobItems *kind, char *const *names)
{
    g_auto(GStrv) jobs = ask_for_jobs_named(names);
    size_t count = 0;

    for (char **job = jobs; *job; job++) {
        g_autoptr(GPtrArray) items = kind->query(*job);

        FOR_EACH (void, item, items) {
            g_autoptr(json_t) json = kind->to_json(item);

            if (!is_single_job(names, jobs))
                json_object_set_new(json, "job", json_string(*job));
            print_json_item(json, count++);
        }
    }
    print_json_array_end(count);
}

static void print_as_text(const JobItems *kind, char *const *names)
{
    g_auto(GStrv) jobs = ask_for_jobs_named(names);
    bool has_printed = false;

    for (char **job = jobs; *job; job++) {
        g_autoptr(GPtrArray) items = kind->query(*job);

        if (items->len && !is_single_job(names, jobs))
            printf("%s%s:\n", has_printed ? "\n" : "", *job);
        /* If no job has any, one empty list says so. */
        if (items->len || (!has_printed && !job[1]))
            kind->print(items);
        has_printed |= items->len > 0;
    }
}

int run_job_items(const Verb *verb, char **argv, const JobItems *kind)
{
    Format format;
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){NULL, 1, 1, FORMAT_JSON}, &format);

    (format == FORMAT_JSON ? print_as_json : print_as_text)(kind, names);
    return EXIT_DONE;
}
