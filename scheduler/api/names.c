#include "scheduler/api/names.h"

#include "scheduler/api/call.h"
#include "syncset/base/suggest.h"

/* `lister` is the verb that lists the names, and `more_names` may be NULL. */
static void *not_found(GHashTable *by_name, GHashTable *more_names, const char *kind, const char *lister,
                       const char *name, GError **error)
{
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    g_autoptr(GList) names =
        g_list_concat(more_names ? g_hash_table_get_keys(more_names) : NULL, g_hash_table_get_keys(by_name));
    /* The name of a spec's file is often that of its job. */
    g_autofree char *file = g_path_get_basename(name);

    if (g_str_has_suffix(file, ".yaml") || g_str_has_suffix(file, ".yml"))
        *strrchr(file, '.') = '\0';
    for (const GList *each = names; each; each = each->next)
        g_ptr_array_add(known, each->data);
    g_ptr_array_add(known, NULL);

    g_autofree char *hint = suggestion(file, (const char *const *)known->pdata);
    if (*hint)
        fail(error, SPIN_ERROR_INPUT, "there is no %s \"%s\"%s", kind, name, hint);
    else
        fail(error, SPIN_ERROR_INPUT, "there is no %s \"%s\"; `spinctl %s` lists them", kind, name, lister);
    return NULL;
}

Job *find_job(const Cluster *cluster, const char *name, GError **error)
{
    const GPtrArray *sweep = cluster_sweep(cluster, name);

    if (sweep) {
        fail(error, SPIN_ERROR_INPUT, "%s is a sweep; name one of its members, such as %s", name,
             ((Job *)sweep->pdata[0])->name);
        return NULL;
    }
    return cluster_job(cluster, name)
               ?: not_found(cluster->jobs_by_name, cluster->sweeps, "job", "status", name, error);
}

Node *find_node(const Cluster *cluster, const char *name, GError **error)
{
    return cluster_node(cluster, name) ?: not_found(cluster->nodes_by_name, NULL, "node", "node list", name, error);
}

NamedJobs *serve_expand_name(Call *call, ByName *params, GError **error)
{
    const GPtrArray *sweep = cluster_sweep(call->cluster, params->name);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();

    if (sweep) {
        FOR_EACH (Job, member, sweep)
            g_strv_builder_add(names, member->name);
    } else if (find_job(call->cluster, params->name, error)) {
        g_strv_builder_add(names, params->name);
    } else {
        return NULL;
    }
    return NEW(NamedJobs, g_strv_builder_end(names), sweep != NULL);
}

/* Takes `description`. */
static void add_name(NameList *list, const char *name, char *description)
{
    g_ptr_array_add(list->names, NEW(DescribedName, g_strdup(name), description));
}

NameList *serve_list_names(Call *call, NameQuery *params, GError **error)
{
    NameList *list = codec_new(&name_list_codec);
    GHashTableIter each;
    void *name, *item;

    if (params->of_nodes) {
        FOR_EACH (Node, node, call->cluster->nodes)
            add_name(list, node->name, NULL);
        return list;
    }
    for (g_hash_table_iter_init(&each, call->cluster->sweeps); g_hash_table_iter_next(&each, &name, &item);)
        add_name(list, name, g_strdup_printf("a sweep of %u", ((GPtrArray *)item)->len));
    for (g_hash_table_iter_init(&each, call->cluster->jobs_by_name); g_hash_table_iter_next(&each, &name, &item);)
        add_name(list, name, g_strdup(phase_names[((Job *)item)->phase]));
    return list;
}
