#include "cmd/spin-train/results.h"

#include "syncset/base/background.h"
#include "syncset/run/staged_save.h"

typedef struct {
    StagedSave staged;
    Results *results;
} Save;

void results_take_metric(Results *results, const json_t *record)
{
    g_autoptr(GError) error = NULL;

    if (!output_dir_add_metric(results->folder, record, &error) ||
        !tensorboard_catch_up(&results->folder->board, &error))
        g_printerr("warning: %s\n", error->message);
}

static void release(Save *save)
{
    staged_save_discard(&save->staged);
    staged_save_clear(&save->staged);
    g_queue_remove(&save->results->saves, save);
    g_free(save);
}

static void commit_next(Results *results);

static void on_committed(void *data, const GError *error)
{
    Save *save = data;
    Results *results = save->results;

    g_clear_error(&results->last_error);
    if (!error || output_dir_has_committed(results->folder, save->staged.step))
        results->step = save->staged.step;
    else
        results->last_error = staged_save_loss(&save->staged, error->message);
    if (error)
        g_printerr("warning: %s\n", (results->last_error ?: error)->message);
    release(save);
    results->busy = false;
    commit_next(results);
    results->committed(results->data);
}

/* Overtaken by a commit, or so far behind that rotation would delete it at once. */
static bool is_needless(const GList *place)
{
    const Save *save = place->data;
    int64_t newer = 0;

    for (const GList *later = place->next; later; later = later->next)
        newer += staged_save_is_whole(later->data);
    return save->staged.step <= save->results->step || output_dir_would_rotate(save->results->folder, newer);
}

static void commit_next(Results *results)
{
    for (GList *place = results->saves.head, *next; place && !results->busy; place = next) {
        Save *save = place->data;

        next = place->next;
        if (!staged_save_is_whole(&save->staged))
            continue;
        results->busy = !is_needless(place);
        if (results->busy)
            run_in_background(staged_save_commit, on_committed, save);
        else
            release(save);
    }
}

/* A rank begins a save only when its last is done, so they are first heard of in order. */
static Save *find_or_add(Results *results, const json_t *saved)
{
    const char *folder = json_get_string(saved, "folder");

    for (GList *place = results->saves.head; place; place = place->next)
        if (g_str_equal(((Save *)place->data)->staged.folder, folder))
            return place->data;

    Save *save = g_new(Save, 1);
    *save = (Save){staged_save_of(results->folder, saved), results};
    g_queue_push_tail(&results->saves, save);
    return save;
}

void results_take_part(Results *results, const json_t *saved)
{
    staged_save_take_report(&find_or_add(results, saved)->staged, saved);
    commit_next(results);
}
