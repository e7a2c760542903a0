/* Checkpoints on their way from the ranks' reports to a commit, oldest first. */
#include "scheduler/sync/attempt_sync.h"
#include "syncset/base/background.h"
#include "syncset/run/staged_save.h"

typedef struct {
    StagedSave staged;
    Courier *courier;
    GHashTable *spooled_on; /* the Sender of each file that is not written in output_dir itself */
    bool started;
} Save;

void save_free(void *pointer)
{
    g_autofree Save *save = pointer;

    staged_save_clear(&save->staged);
    g_hash_table_unref(save->spooled_on);
}

static Save *find_or_add(Courier *courier, const json_t *saved)
{
    const char *folder = json_get_string(saved, "folder");
    int64_t step = json_get_int(saved, "step");
    guint place = 0;

    FOR_EACH (Save, save, courier->saves) {
        if (g_str_equal(save->staged.folder, folder))
            return save;
        place += save->staged.step <= step;
    }

    Save *save = g_new(Save, 1);
    *save = (Save){staged_save_of(&courier->folder, saved), courier,
                   g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    g_ptr_array_insert(courier->saves, (int)place, save);
    return save;
}

void saves_take_report(Courier *courier, const Sender *sender, json_t *saved)
{
    const char *name;
    json_t *file;

    if (!name_is_valid(json_get_string(saved, "folder") ?: ""))
        return;

    Save *save = find_or_add(courier, saved);
    staged_save_take_report(&save->staged, saved);
    json_object_foreach (json_object_get(saved, "files"), name, file)
        if (json_get_bool(saved, "spooled") && path_stays_inside(name))
            g_hash_table_insert(save->spooled_on, g_strdup(name), (void *)sender);
}

/* Frees its room on every node and in the staging folder, and forgets it. */
static void release(Save *save)
{
    Courier *courier = save->courier;
    g_autofree char *prefix = g_strdup_printf("%s/spool/%s/", courier->key, save->staged.folder);

    FOR_EACH (Sender, sender, courier->senders) {
        Transfers *link = courier_link(courier, sender);

        if (!link)
            continue;
        transfers_cancel(link, prefix);
        courier_send(courier, sender->member->node, courier_message(courier, "release", json_pack("{s:s}", "folder", save->staged.folder)));
    }
    staged_save_discard(&save->staged);
    g_ptr_array_remove(courier->saves, save);
}

static void give_up(Save *save, const char *why)
{
    Courier *courier = save->courier;
    GError *loss = staged_save_loss(&save->staged, why);

    g_clear_error(&courier->last_error);
    courier->last_error = loss;
    core_warn(controller_cluster(courier->controller), courier_job(courier), loss->message);
    controller_commit_soon(courier->controller);
    release(save);
}

static void count_as_committed(Save *save)
{
    Courier *courier = save->courier;

    core_checkpoint_committed(controller_cluster(courier->controller), courier_job(courier), save->staged.step);
    controller_commit_soon(courier->controller);
    release(save);
}

static void on_committed(void *data, const GError *error)
{
    Save *save = data;
    Courier *courier = save->courier;

    courier->busy = false;
    if (error && !output_dir_has_committed(&courier->folder, save->staged.step)) {
        give_up(save, error->message);
    } else {
        count_as_committed(save);
        if (error)
            core_warn(courier->controller->cluster, courier_job(courier), error->message);
    }
    courier_advance(courier);
}

static Whereabouts fetch(Save *save)
{
    Whereabouts worst = FILE_HERE;
    GHashTableIter files;
    void *name, *sender;

    g_hash_table_iter_init(&files, save->spooled_on);
    while (g_hash_table_iter_next(&files, &name, &sender)) {
        g_autofree char *there = g_build_filename("spool", save->staged.folder, name, NULL);
        g_autofree char *here = g_build_filename(save->courier->folder.staging, save->staged.folder, name, NULL);
        Whereabouts file = courier_fetch(save->courier, sender, there, here,
                                         json_get_int(json_object_get(save->staged.files, name), "bytes"), false);

        worst = MAX(worst, file);
    }
    return worst;
}

/* Overtaken by a commit, or so far behind that rotation would delete it on arrival. */
static bool is_needless(const Save *save, const Job *job)
{
    int64_t newer = 0;

    if (save->staged.step < job->checkpoint_step ||
        (save->staged.step == job->checkpoint_step && save->staged.step != job->resumed_from_step))
        return true;
    if (save->started)
        return false;
    FOR_EACH (Save, other, save->courier->saves)
        newer += other->staged.step > save->staged.step && staged_save_is_whole(&other->staged);
    return output_dir_would_rotate(&save->courier->folder, newer);
}

bool saves_advance(Courier *courier)
{
    for (guint i = 0; i < courier->saves->len;) {
        Save *save = courier->saves->pdata[i];

        if (is_needless(save, courier_job(courier))) {
            release(save);
        } else if (!staged_save_is_whole(&save->staged)) {
            i++;
        } else if (!save->started && output_dir_has_committed(&courier->folder, save->staged.step)) {
            count_as_committed(save);
        } else {
            Whereabouts parts = fetch(save);

            save->started = true;
            if (parts == FILE_LOST) {
                give_up(save, courier->last_error ? courier->last_error->message : "a part was on a node that is gone");
                continue;
            }
            if (parts == FILE_HERE) {
                courier->busy = true;
                run_in_background(staged_save_commit, on_committed, save);
            }
            return true;
        }
    }
    return false;
}
