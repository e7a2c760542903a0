#include "scheduler/api/names.h"

#include "syncset/base/files.h"
#include "syncset/base/suggest.h"

/* Takes `known`. `lister` is the verb that lists the names. */
static void *not_found(GStrvBuilder *known, const char *kind, const char *lister, const char *name, GError **error)
{
    g_auto(GStrv) names = g_strv_builder_end(known);
    /* The name of a spec's file is often that of its job. */
    g_autofree char *file = g_path_get_basename(name);

    g_strv_builder_unref(known);
    if (g_str_has_suffix(file, ".yaml") || g_str_has_suffix(file, ".yml"))
        *strrchr(file, '.') = '\0';

    g_autofree char *hint = suggestion(file, (const char *const *)names);
    if (*hint)
        fail(error, SPIN_ERROR_INPUT, "there is no %s \"%s\"%s", kind, name, hint);
    else
        fail(error, SPIN_ERROR_INPUT, "there is no %s \"%s\"; `spinctl %s` lists them", kind, name, lister);
    return NULL;
}

typedef struct {
    GStrvBuilder *names;
    char *sweep; /* It was added last, and its members mostly follow each other. */
} KnownJobs;

static bool add_known_job(const JobSummary *job, void *data)
{
    KnownJobs *known = data;

    if (job->sweep && g_strcmp0(job->sweep, known->sweep) != 0) {
        replace_text(&known->sweep, g_strdup(job->sweep));
        g_strv_builder_add(known->names, job->sweep);
    }
    g_strv_builder_add(known->names, job->name);
    return true;
}

Job *find_job(const Call *call, const char *name, GError **error)
{
    const GPtrArray *sweep = cluster_sweep(call->cluster, name);
    Job *job = cluster_job(call->cluster, name);

    if (sweep)
        fail(error, SPIN_ERROR_INPUT, "%s is a sweep; name one of its members, such as %s", name,
             ((Job *)sweep->pdata[0])->name);
    if (sweep || job)
        return job;

    KnownJobs known = {g_strv_builder_new()};
    store_read_summaries(call->store, 0, add_known_job, &known, NULL);
    g_free(known.sweep);
    return not_found(known.names, "job", "status", name, error);
}

Node *find_node(const Cluster *cluster, const char *name, GError **error)
{
    if (cluster_node(cluster, name))
        return cluster_node(cluster, name);

    GStrvBuilder *known = g_strv_builder_new();
    FOR_EACH (Node, node, cluster->nodes)
        g_strv_builder_add(known, node->name);
    return not_found(known, "node", "node list", name, error);
}

typedef struct {
    const Cluster *cluster;
    const char *folder;
} Within;

static bool load_if_within(const JobSummary *job, void *data)
{
    const Within *within = data;

    if (path_is_within(job->output_dir, within->folder))
        cluster_job_by_id(within->cluster, job->id);
    return true;
}

bool load_jobs_within(const Call *call, const char *folder, GError **error)
{
    return store_read_summaries(call->store, 0, load_if_within, &(Within){call->cluster, folder}, error);
}

NamedJobs *serve_expand_name(Call *call, ByName *params, GError **error)
{
    const GPtrArray *sweep = cluster_sweep(call->cluster, params->name);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();

    if (sweep) {
        FOR_EACH (Job, member, sweep)
            g_strv_builder_add(names, member->name);
    } else if (find_job(call, params->name, error)) {
        g_strv_builder_add(names, params->name);
    } else {
        return NULL;
    }
    return NEW(NamedJobs, g_strv_builder_end(names), sweep != NULL);
}

/* Names have at most 63 characters, so this bounds a page's size. */
enum {
    NAMES_PER_PAGE = 2000
};

typedef struct {
    NameList *list;
    const char *sweep; /* It was added last. */
} NamePage;

static const char *add_name(NameList *list, const char *name, const char *description)
{
    DescribedName *item = NEW(DescribedName, g_strdup(name), g_strdup(description));

    g_ptr_array_add(list->names, item);
    return item->name;
}

/* A sweep may be named twice, which a shell's completion allows. */
static bool add_job_name(const JobSummary *job, void *data)
{
    NamePage *page = data;

    if (job->sweep && g_strcmp0(job->sweep, page->sweep) != 0)
        page->sweep = add_name(page->list, job->sweep, "a sweep");
    add_name(page->list, job->name, phase_names[job->phase]);
    page->list->next = page->list->names->len >= NAMES_PER_PAGE ? job->id : 0;
    return !page->list->next;
}

NameList *serve_list_names(Call *call, NameQuery *params, GError **error)
{
    g_autoptr(NameList) list = codec_new(&name_list_codec);

    if (params->of_nodes) {
        FOR_EACH (Node, node, call->cluster->nodes)
            add_name(list, node->name, NULL);
    } else if (!store_read_summaries(call->store, params->after, add_job_name, &(NamePage){list}, error)) {
        return NULL;
    }
    return g_steal_pointer(&list);
}
