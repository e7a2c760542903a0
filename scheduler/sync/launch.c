/* What nodes are told about an attempt. */
#include "scheduler/sync/attempt_sync.h"
#include "syncset/checkpoint/checkpoint.h"

json_t *want_message(int64_t job, int64_t attempt, DesiredState desired)
{
    return json_pack("{s:s, s:I, s:I, s:s}", "type", "want", "job", (json_int_t)job, "attempt", (json_int_t)attempt,
                     "want", desired_state_names[desired]);
}

json_t *courier_message(const Courier *courier, const char *type, json_t *members)
{
    json_t *message = json_pack("{s:s, s:I, s:I}", "type", type, "job", (json_int_t)courier->job_id, "attempt",
                                (json_int_t)courier->attempt);

    json_object_update_new(message, members);
    return message;
}

char *couriers_find_input(const Controller *controller, const char *checksum)
{
    g_autofree char *blob = g_build_filename(controller->blob_folder, checksum, NULL);
    g_autoptr(GList) couriers = g_hash_table_get_values(controller->couriers);

    if (checksum_is_well_formed(checksum) && file_size(blob) >= 0)
        return g_steal_pointer(&blob);
    for (GList *item = couriers; item; item = item->next)
        if (g_hash_table_contains(((Courier *)item->data)->on_offer, checksum))
            return g_strdup(g_hash_table_lookup(((Courier *)item->data)->on_offer, checksum));
    return NULL;
}

static void offer(Courier *courier, const char *folder, json_t *files)
{
    const char *name;
    json_t *file;

    json_object_foreach (files, name, file)
        if (json_get_string(file, "checksum"))
            g_hash_table_insert(courier->on_offer, g_strdup(json_get_string(file, "checksum")),
                                g_build_filename(folder, name, NULL));
}

static json_t *checkpoint_files(const char *path, GError **error)
{
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, error);
    g_autofree char *manifest_path = g_build_filename(path, CHECKPOINT_MANIFEST, NULL);
    Blob manifest;

    if (!checkpoint || !blob_of_file(manifest_path, &manifest, error))
        return NULL;

    json_t *files = json_copy(checkpoint->files);
    json_object_set_new(files, CHECKPOINT_MANIFEST, blob_to_json(&manifest));
    return files;
}

/* Addresses come from the SSH connections, which are known to work; host names often resolve to loopback. */
static const char *master_address(const Cluster *cluster, const Job *job)
{
    const Node *master = cluster_node(cluster, ((Member *)job->members->pdata[0])->node);

    if (job->members->len == 1)
        return "127.0.0.1";
    if (master->spec->address || master->spec->ssh.host)
        return master->spec->address ?: master->address;
    FOR_EACH (Member, member, job->members)
        if (cluster_node(cluster, member->node)->controller_address)
            return cluster_node(cluster, member->node)->controller_address;
    return "127.0.0.1";
}

static json_t *make_launch(Courier *courier, const Job *job, const Node *node, GError **error)
{
    const char *master = master_address(courier->controller->cluster, job);
    json_t *resume = job->resume_path ? checkpoint_files(job->resume_path, error) : json_null();

    if (!resume)
        return NULL;
    offer(courier, job->resume_path, resume);
    offer(courier, job->now.spec->output_dir, courier->folder.restore);
    if (!master) {
        json_decref(resume);
        fail(error, SPIN_ERROR_INPUT, "the address of node %s is unknown; set it in its spec",
             ((Member *)job->members->pdata[0])->node);
        return NULL;
    }

    json_t *ranks = json_array();
    for (guint i = 0; i < job->ranks->len; i++) {
        const Rank *rank = job->ranks->pdata[i];

        if (g_str_equal(rank->member->node, node->name))
            json_array_append_new(ranks,
                                  json_pack("{s:i, s:I, s:I}", "rank", i, "millicpus",
                                            (json_int_t)rank->booked.millicpus, "gpus", (json_int_t)rank->booked.gpus));
    }

    json_t *launch = json_pack("{s:I, s:I, s:s, s:O, s:i, s:I, s:I, s:s, s:o}", "job", (json_int_t)job->id, "attempt",
                               (json_int_t)job->attempt, "token", courier->folder.token, "spec", job->now.spec->json,
                               "world_size", job->ranks->len, "threads", (json_int_t)job->threads, "global_batch_size",
                               (json_int_t)job->now.plan->global_batch_size, "master_address", master, "ranks", ranks);
    json_object_update_new(launch, json_pack("{s:b, s:s, s:s, s:O, s:s?, s:o, s:O}", "local", !node->spec->ssh.host,
                                             "blob_folder", courier->controller->blob_folder, "staging",
                                             courier->folder.staging, "inputs", job->now.plan->inputs, "resume_path",
                                             job->resume_path, "resume", resume, "restore",
                                             courier->folder.restore ?: json_null()));
    guint group_rank = 0;
    g_ptr_array_find(job->members, job_member(job, node->name), &group_rank);
    json_object_update_new(launch,
                           json_pack("{s:i, s:i, s:I}", "group_rank", group_rank, "group_count", job->members->len,
                                     "node_millicpus", (json_int_t)node_capacity(node).millicpus));
    return launch;
}

void courier_tell(Courier *courier, const char *node)
{
    Job *job = courier_job(courier);
    g_autoptr(json_t) message = want_message(job->id, job->attempt, job->desired);
    g_autoptr(GError) error = NULL;

    json_object_update_new(message, json_pack("{s:I, s:I, s:I}", "master_port", (json_int_t)job->master_port, "rescuer",
                                              (json_int_t)job->rescuer, "hung", (json_int_t)job->hung));
    if (job->desired == DESIRED_PREPARE)
        json_object_set_new(message, "launch",
                            make_launch(courier, job, cluster_node(courier->controller->cluster, node), &error));
    if (error) {
        core_attempt_failed(courier->controller->cluster, job, error);
        controller_commit_soon(courier->controller);
    } else {
        courier_send(courier, node, g_steal_pointer(&message));
    }
}
