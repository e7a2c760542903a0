#include "cmd/spin-model/open_model.h"

#include "cmd/cli/cli.h"
#include "syncset/run/checkpoint_index.h"

static char *locate_in(const char *typed)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *folder = g_canonicalize_filename(typed, NULL);
    char *newest = newest_weights_in(folder, &error);

    if (!newest)
        die_of(error);

    g_autofree char *name = g_path_get_basename(newest);
    g_autofree char *note = g_strdup_printf("the run in %s has not ended; its newest weights are in %s", typed, name);
    if (!g_str_equal(newest, folder))
        print_note(note);
    return newest;
}

char *locate_model(const char *typed)
{
    if (!*typed)
        die(EXIT_BAD_INPUT, "the model's name is empty");
    if (g_file_test(typed, G_FILE_TEST_IS_REGULAR))
        die(EXIT_BAD_INPUT, "%s is a file; name the model's folder", typed);
    if (g_file_test(typed, G_FILE_TEST_EXISTS))
        return locate_in(typed);

    /* It is not refused, since a job is often named after the model that it began with. */
    g_autofree char *results = g_build_filename("runs", typed, NULL);
    g_autofree char *note = g_strdup_printf("if you mean the job %s, name its folder: %s", typed, results);
    if (g_file_test(results, G_FILE_TEST_IS_DIR))
        print_note(note);
    return g_strdup(typed);
}

static void print_notes(const GPtrArray *notes)
{
    for (size_t i = 0; i < notes->len; i++)
        print_note(notes->pdata[i]);
}

void die_of_model(const GError *error)
{
    die(g_error_matches(error, SPIN_ERROR, SPIN_ERROR_DAMAGED) ? EXIT_BAD_INPUT : exit_code_for(error), "%s",
        error->message);
}

OpenModel open_model(const char *typed, const char *typed_base, WeightsChoice weights)
{
    OpenModel model = {locate_model(typed), typed_base ? locate_model(typed_base) : NULL,
                       g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(GError) error = NULL;

    model.hub = hub_new(NULL, model.notes);
    model.loaded = loaded_model_open(model.hub, model.from, model.base, weights, &error);
    print_notes(model.notes);
    if (!model.loaded)
        die_of_model(error);
    print_notes(model.loaded->notes);
    return model;
}

void open_model_clear(OpenModel *model)
{
    json_decref(hub_finish(model->hub));
    loaded_model_free(model->loaded);
    hub_free(model->hub);
    g_ptr_array_unref(model->notes);
    g_free(model->from);
    g_free(model->base);
}
