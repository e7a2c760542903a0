#include "scheduler/sync/attempt_folder.h"

#include <glib/gstdio.h>

#include "scheduler/sync/merge.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/run/commit_task.h"

struct AttemptFolder {
    OutputDir output;
    FolderContents contents;
    Merge *merge; /* It is made once the folder is open. */
    int n_nodes;
    char *logs, *restore_list; /* The second keeps `restore` for a controller that has restarted. */
    bool is_past_preparing;
};

AttemptFolder *attempt_folder_new(const Cluster *cluster, const Job *job, const char *controller_id, const char *logs)
{
    AttemptFolder *folder = g_new(AttemptFolder, 1);
    g_autofree char *key = gang_key(job->id, job->attempt), *token = g_strconcat(controller_id, "-", key, NULL);
    bool is_remote = false;

    FOR_EACH (Member, member, job->members) {
        const Node *node = cluster_node(cluster, member->node);

        is_remote |= node && node->spec->ssh.host;
    }
    *folder = (AttemptFolder){.n_nodes = (int)job->members->len,
                              .logs = g_strdup(logs),
                              .restore_list = g_build_filename(logs, "restore.json", NULL),
                              .is_past_preparing = job->stage > STAGE_PREPARING};
    output_dir_init(&folder->output, &job->now, token, is_remote);
    folder->contents = (FolderContents){folder->output.token, folder->output.staging};
    if (job->stage != STAGE_OPENING) {
        folder->output.metrics_bytes = job->metrics_bytes;
        folder->output.resume_path = g_strdup(job->resume_path);
        folder->output.resume_step = job->resumed_from_step;
    }
    return folder;
}

const FolderContents *attempt_folder_contents(const AttemptFolder *folder)
{
    return &folder->contents;
}

static bool list_resume_files(AttemptFolder *folder, GError **error)
{
    const char *path = folder->output.resume_path;

    /* Once the ranks run, rotation may have deleted it. */
    if (!path || folder->is_past_preparing)
        return true;

    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, error);
    g_autofree char *manifest_path = g_build_filename(path, CHECKPOINT_MANIFEST, NULL);
    Blob manifest;

    if (!checkpoint || !blob_of_file(manifest_path, &manifest, error))
        return false;
    folder->contents.resume = json_copy(checkpoint->files);
    json_object_set_new(folder->contents.resume, CHECKPOINT_MANIFEST, blob_to_json(&manifest));
    return true;
}

static void start_merging(AttemptFolder *folder)
{
    folder->contents.restore = folder->output.restore;
    folder->merge = merge_new(folder->output.spec->output_dir, folder->output.restore, folder->n_nodes);
}

static bool open_folder(AttemptFolder *folder, SyncTask *task, GError **error)
{
    OutputDir *output = &folder->output;
    bool is_open =
        make_folder(folder->logs, error) && output_dir_open(output, error) &&
        (!json_object_size(output->restore) || json_write_file(folder->restore_list, output->restore, error));

    start_merging(folder);
    task->notes = output->notes;
    task->opening = (Opening){output->resume_path, output->resume_step, output->latest_step, output->metrics_bytes};
    return is_open && list_resume_files(folder, error);
}

static bool reopen_folder(AttemptFolder *folder, GError **error)
{
    folder->output.restore = json_read_file(folder->restore_list, NULL);
    start_merging(folder);
    return output_dir_reclaim(&folder->output, error) && list_resume_files(folder, error);
}

bool attempt_folder_run(AttemptFolder *folder, SyncTask *task, GError **error)
{
    g_autofree char *staged = task->staged ? g_build_filename(folder->output.staging, task->staged, NULL) : NULL;

    switch (task->kind) {
    case SYNC_TASK_OPEN:
        return open_folder(folder, task, error);
    case SYNC_TASK_REOPEN:
        return reopen_folder(folder, error);
    case SYNC_TASK_COMMIT:
        return commit_task_run(task->commit, &folder->output, error);
    case SYNC_TASK_EXPORT:
        return output_dir_export(&folder->output, error);
    case SYNC_TASK_ANNOUNCE:
        if (task->files)
            merge_announce(folder->merge, task->node, task->files);
        else
            merge_note_shared(folder->merge, task->node);
        break;
    case SYNC_TASK_RECLAIM:
        merge_reclaim(folder->merge, task->node, task->files);
        break;
    case SYNC_TASK_MERGE:
        return merge_files(folder->merge, task->node, task->files, staged, error);
    case SYNC_TASK_REMOVE:
        return remove_tree(staged, error);
    }
    return true;
}

static void remove_staging(const AttemptFolder *folder)
{
    g_autofree char *private = g_path_get_dirname(folder->output.staging);

    remove_tree(folder->output.staging, NULL);
    g_rmdir(private);
}

bool attempt_folder_needs_release(const AttemptFolder *folder)
{
    return folder->output.spec->train || folder->output.remote;
}

void attempt_folder_release(AttemptFolder *folder)
{
    if (folder->output.spec->train)
        output_dir_unlock(&folder->output);
    else
        remove_staging(folder);
}

void attempt_folder_free(AttemptFolder *folder)
{
    if (folder->output.spec->train)
        remove_staging(folder);
    g_clear_pointer(&folder->merge, merge_free);
    output_dir_clear(&folder->output);
    json_decref(folder->contents.resume);
    g_free(folder->logs);
    g_free(folder->restore_list);
    g_free(folder);
}
