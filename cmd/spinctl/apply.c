#include <errno.h>
#include <math.h>

#include "cmd/spinctl/node.h"
#include "cmd/spinctl/progress.h"
#include "cmd/spinctl/snapshot.h"
#include "scheduler/plan.h"

static void read_file(Specs *specs, const char *path)
{
    bool is_stdin = g_str_equal(path, "-");
    FILE *file = is_stdin ? stdin : fopen(path, "re");
    g_autofree char *text = g_malloc(YAML_MAX_BYTES + 1);
    size_t bytes = file ? fread(text, 1, YAML_MAX_BYTES + 1, file) : 0;
    /* A pipe, such as <(...), has no folder of its own. */
    g_autofree char *parent = g_path_get_dirname(
        is_stdin || !g_file_test(path, G_FILE_TEST_IS_REGULAR) || g_str_has_prefix(path, "/dev/") ? "." : path);
    g_autofree char *folder = g_canonicalize_filename(parent, NULL);
    g_autoptr(GError) error = NULL;

    if (!file || ferror(file))
        die(EXIT_BAD_INPUT, "cannot read %s: %s", path, g_strerror(errno));
    if (!is_stdin)
        fclose(file);
    if (!specs_add_yaml(specs, is_stdin ? "(standard input)" : path, folder, text, bytes, &error))
        die_of(error);
}

static void apply_job(const SyncSet *spec, json_t *request, bool dry_run, bool will_wait)
{
    json_object_set_new(request, "dry_run", json_boolean(dry_run));

    g_autoptr(json_t) reply = ask("apply_job", json_incref(request));
    g_autofree char *summary = printable(json_get_string(reply, "summary"));
    const json_t *prepared = json_object_get(request, "prepared");
    double parameters = json_get_number(prepared, "parameters");
    int magnitude = 1 + (parameters >= 999.5e3) + (parameters >= 999.5e6);

    printf("%s: %s%s\n", spec->name, summary, dry_run ? " (dry run)" : "");
    if (json_get_bool(reply, "changed") && json_get_int(reply, "max_steps"))
        printf("%s: %.3g%c parameters, %" G_GINT64_FORMAT " rows, %" G_GINT64_FORMAT " steps of %" G_GINT64_FORMAT
               " rows\n",
               spec->name, parameters / pow(1000, magnitude), "KMB"[magnitude - 1], json_get_int(prepared, "rows"),
               json_get_int(reply, "max_steps"), json_get_int(reply, "global_batch_size"));
    if (dry_run || will_wait)
        return;

    json_decref(ask_for_nodes(500));

    g_autoptr(json_t) status = ask_about("job", spec->name);
    g_autofree char *sentence = status_sentence(status);
    if (status_phase(status) == PHASE_PENDING)
        puts(sentence);
}

static int run(const Verb *verb, char **argv)
{
    gboolean wait = false, dry_run = false, go_on = false, fresh = false;
    g_auto(GStrv) flagged = NULL;
    GOptionEntry options[] = {
        {"file", 'f', 0, G_OPTION_ARG_FILENAME_ARRAY, &flagged, "A file; - is standard input", "FILE"},
        {"wait", 0, 0, G_OPTION_ARG_NONE, &wait, "Show progress, and end with the job; Ctrl-C leaves it running"},
        {"dry-run", 0, 0, G_OPTION_ARG_NONE, &dry_run, "Only say what would follow"},
        {"continue", 0, 0, G_OPTION_ARG_NONE, &go_on, "Change the experiment, keeping the weights, optimizer and step"},
        {"fresh", 0, 0, G_OPTION_ARG_NONE, &fresh, "Move the old output_dir aside and start again"},
        {0},
    };
    g_auto(GStrv) files = parse_arguments(verb, argv, &(Syntax){options, 0, G_MAXINT}, NULL);
    g_autoptr(Specs) specs = specs_new();
    g_autoptr(json_t) requests = json_array();
    int code = EXIT_DONE;

    if (!flagged && !*files)
        die(EXIT_BAD_INPUT, "usage: %s %s", argv[0], verb->arguments);
    if ((go_on && fresh) || (wait && dry_run))
        die(EXIT_BAD_INPUT, "%s exclude each other",
            go_on && fresh ? "--continue and --fresh" : "--wait and --dry-run");
    for (char **file = flagged; file && *file; file++)
        read_file(specs, *file);
    for (char **file = files; *file; file++)
        read_file(specs, *file);

    client_warm_up();
    for (guint i = 0; i < specs->syncsets->len; i++)
        json_array_append_new(requests, make_apply_request(specs, i,
                                                           fresh   ? APPLY_FRESH
                                                           : go_on ? APPLY_CONTINUE
                                                                   : APPLY_PLAIN));
    FOR_EACH (char, note, specs->notes)
        fprintf(stderr, "note: %s\n", note);
    /* If any is refused, none is applied. */
    FOR_EACH (NodeSpec, node, specs->nodes)
        json_decref(ask("apply_node", json_pack("{s:O, s:b}", "spec", node->json, "dry_run", true)));
    for (size_t i = 0; specs->nodes->len + specs->syncsets->len > 1 && i < json_array_size(requests); i++)
        json_decref(ask("apply_job", json_incref(json_array_get(requests, i))));

    apply_nodes(specs->nodes, dry_run);
    for (guint i = 0; i < specs->syncsets->len; i++)
        apply_job(specs->syncsets->pdata[i], json_array_get(requests, i), dry_run, wait);
    fflush(stdout);
    FOR_EACH (SyncSet, spec, specs->syncsets)
        code = wait ? follow_to_the_end(spec->name, INT64_MAX) ?: code : code;
    return code;
}

const Verb verb_apply = {"apply", "FILE...", "Create or update the SyncSets and Nodes in YAML files", run};
