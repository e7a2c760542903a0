#include "agent/files/gang_folder.h"

#include <fcntl.h>
#include <glib/gstdio.h>

#include "syncset/base/file_set.h"
#include "syncset/checkpoint/checkpoint.h"

#define LAUNCH_FILE "launch.json"
#define LOG_BYTES (256 << 20)

GangFolder gang_folder_of(const char *agent_folder, Launch *launch)
{
    g_autofree char *key = gang_key(launch->job, launch->attempt);

    return (GangFolder){launch, agent_folder, g_build_filename(agent_folder, "gangs", key, NULL)};
}

void gang_folder_clear(GangFolder *folder)
{
    launch_free(folder->launch);
    g_free(folder->path);
}

char *gang_folder_path(const GangFolder *folder, const char *name)
{
    return g_build_filename(folder->path, name, NULL);
}

char *gang_folder_spool(const GangFolder *folder)
{
    return folder->shared ? g_strdup(folder->launch->staging) : gang_folder_path(folder, "spool");
}

/* A path that exists on both machines proves nothing; what is in the file does. */
static bool sees_output_dir(const Launch *launch)
{
    g_autofree char *path = g_build_filename(launch->staging, STAGING_OWNER_FILE, NULL), *owner = NULL;

    return launch->local || (g_file_get_contents(path, &owner, NULL, NULL) && g_access(path, W_OK) == 0 &&
                             g_str_equal(owner, launch->token));
}

static bool sees_checkpoint(const Launch *launch)
{
    const char *checksum = file_set_get(launch->resume, CHECKPOINT_MANIFEST).checksum;
    g_autofree char *path = g_build_filename(launch->resume_path ?: "/", CHECKPOINT_MANIFEST, NULL);
    Blob seen;

    return checksum && blob_of_file(path, &seen, NULL) && g_str_equal(seen.checksum.hex, checksum);
}

bool gang_folder_create(GangFolder *folder, GError **error)
{
    g_autoptr(json_t) json = launch_encode(folder->launch);
    g_autofree char *path = gang_folder_path(folder, LAUNCH_FILE), *text = json_to_line(json);

    if (!make_folder(folder->path, error) ||
        !g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, error))
        return false;
    folder->shared = sees_output_dir(folder->launch);
    folder->resume_in_place = folder->shared && sees_checkpoint(folder->launch);
    return true;
}

GPtrArray *gang_folders_find(const char *agent_folder)
{
    g_autofree char *top = g_build_filename(agent_folder, "gangs", NULL);
    g_autoptr(GDir) folders = g_dir_open(top, 0, NULL);
    GPtrArray *launches = g_ptr_array_new();

    for (const char *key; folders && (key = g_dir_read_name(folders));) {
        g_autofree char *folder = g_build_filename(top, key, NULL), *path = g_build_filename(folder, LAUNCH_FILE, NULL);
        g_autoptr(json_t) json = json_read_file(path, NULL);
        g_autoptr(GError) error = NULL;
        Launch *launch = json ? launch_decode(json, &error) : NULL;

        if (launch)
            g_ptr_array_add(launches, launch);
        else if (json)
            g_printerr("spin-agent: the gang in %s is left as it is, since its launch is malformed: %s\n", folder,
                       error->message);
        else /* The agent died while it was making or removing the folder. */
            remove_tree(folder, NULL);
    }
    return launches;
}

bool append_file_write(AppendFile *file, const void *data, size_t bytes, GError **error)
{
    if (file->fd < 0)
        file->fd = open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file->fd < 0 || lseek(file->fd, file->bytes, SEEK_SET) < 0)
        return fail_errno(error, "cannot write %s", file->path);
    if (!write_fully(file->fd, data, bytes, file->path, error))
        return false;
    file->bytes += (int64_t)bytes;
    return true;
}

void append_file_log(AppendFile *file, const void *text, size_t bytes)
{
    static const char cut[] = "\n[spin: this log has reached its limit of 256 MiB; later output is dropped]\n";

    if (file->bytes < LOG_BYTES && append_file_write(file, text, bytes, NULL) && file->bytes >= LOG_BYTES)
        append_file_write(file, cut, strlen(cut), NULL);
}
