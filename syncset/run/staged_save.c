#include "syncset/run/staged_save.h"

#include "syncset/base/background.h"

StagedSave staged_save_of(const OutputDir *output, const json_t *saved)
{
    return (StagedSave){output, g_strdup(json_get_string(saved, "folder")), json_get_int(saved, "step"),
                        json_get_int(saved, "parts"), json_object()};
}

void staged_save_clear(StagedSave *save)
{
    g_free(save->folder);
    json_decref(save->files);
    json_decref(save->description);
}

void staged_save_take_report(StagedSave *save, const json_t *saved)
{
    const char *name;
    json_t *file;

    save->parts_missing--;
    json_object_foreach (json_object_get(saved, "files"), name, file)
        if (path_stays_inside(name))
            json_object_set(save->files, name, file);
    if (json_get_int(saved, "part") == 0 && !save->description)
        save->description = json_pack("{s:I, s:O?, s:O?}", "step", (json_int_t)save->step, "tensors",
                                      json_object_get(saved, "tensors"), "state", json_object_get(saved, "state"));
}

bool staged_save_is_whole(const StagedSave *save)
{
    return save->parts_missing <= 0 && save->description;
}

bool staged_save_commit(void *save, GError **error)
{
    const StagedSave *staged = save;

    return output_dir_commit(staged->output, staged->folder, staged->files, staged->description, error);
}

GError *staged_save_loss(const StagedSave *save, const char *why)
{
    return g_error_new(SPIN_ERROR, SPIN_ERROR_SYSTEM, "the checkpoint of step %" G_GINT64_FORMAT " is lost: %s",
                       save->step, why);
}

void staged_save_discard(const StagedSave *save)
{
    g_autofree char *path = g_build_filename(save->output->staging, save->folder, NULL);

    if (file_size(path) >= 0)
        remove_in_background(path);
}
