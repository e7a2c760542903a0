#include <unistd.h>

#include "cmd/spinctl/members.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/run/metrics.h"
#include "syncset/spec/fields.h"

/* By the metric that the latest checkpoint names, if it names one. */
static int64_t find_best(const char *output_dir, GArray *steps)
{
    if (steps->len == 0)
        return UNSET;

    g_autofree char *path = checkpoint_path(output_dir, g_array_index(steps, int64_t, steps->len - 1));
    g_autoptr(Checkpoint) latest = checkpoint_open(path, NULL);
    int64_t best;

    return latest && metrics_find_best(output_dir, steps, &latest->job.best, &best, NULL) ? best : UNSET;
}

static json_t *inspect(const char *output_dir, int64_t step, int64_t best)
{
    g_autofree char *path = checkpoint_path(output_dir, step);
    g_autoptr(GError) error = NULL;
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, &error);
    int64_t bytes = 0;
    const char *name;
    json_t *file;

    if (checkpoint) {
        checkpoint_verify(checkpoint, &error);
        json_object_foreach (checkpoint->files, name, file)
            bytes += json_get_int(file, "bytes");
    }
    /* A running job's rotation may have taken it meanwhile. */
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return NULL;
    return json_pack("{s:I, s:o, s:I, s:b, s:o, s:b}", "step", (json_int_t)step, "path", json_text(path), "bytes",
                     (json_int_t)bytes, "verified", !error, "error", json_text(error ? error->message : NULL), "best",
                     step == best);
}

static void print_checkpoints(const json_t *checkpoints)
{
    g_autoptr(Table) table = table_new("STEP", "SIZE", "PATH", "STATE", NULL);
    Screen screen = screen_of(STDOUT_FILENO);

    table_ends_in_prose(table);
    table_may_drop(table, "SIZE");
    for (size_t i = 0; i < json_array_size(checkpoints); i++) {
        const json_t *checkpoint = json_array_get(checkpoints, i);
        g_autofree char *size = g_format_size(json_get_int(checkpoint, "bytes"));

        table_add(table, "%" G_GINT64_FORMAT, json_get_int(checkpoint, "step"));
        table_add(table, "%s", size);
        table_add(table, "%s", path_on_screen(json_get_string(checkpoint, "path"), &screen));
        table_add(table, "%s",
                  json_get_string(checkpoint, "error")
                      ?: json_get_bool(checkpoint, "best") ? "verified; the best"
                                                           : "verified");
        table_set_ink(table, json_get_bool(checkpoint, "verified") ? INK_GREEN : INK_RED);
    }
    if (json_array_size(checkpoints) == 0 && screen_is_terminal(&screen))
        puts("no checkpoints yet");
    else
        print_table(table);
}

static json_t *checkpoints_of(const char *job, void *unused)
{
    g_autoptr(json_t) status = ask_about("job", job);
    const char *output_dir = json_get_string(status, "output_dir");
    g_autoptr(GArray) steps = checkpoints_list(output_dir);
    int64_t best = find_best(output_dir, steps);
    json_t *checkpoints = json_array();

    for (guint i = 0; i < steps->len; i++)
        json_array_append_new(checkpoints, inspect(output_dir, g_array_index(steps, int64_t, i), best));
    return checkpoints;
}

static int run(const Verb *verb, char **argv)
{
    return run_member_query(verb, argv, checkpoints_of, print_checkpoints);
}

const Verb verb_checkpoints = {"checkpoints", "NAME", "List a job's checkpoints and verify their checksums", run};
