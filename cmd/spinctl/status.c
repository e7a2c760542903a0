#include <unistd.h>

#include "cmd/spinctl/progress.h"
#include "syncset/units.h"

static void print_all(const json_t *jobs)
{
    Table *table = table_new("NAME", "PHASE", "STEP", "LOSS", "RANKS", "AGE", "REASON", NULL);

    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        const char *reason = json_get_string(job, "reason");
        g_autofree char *age =
            format_duration((g_get_real_time() / G_USEC_PER_SEC - (int64_t)json_get_number(job, "created")) * 1000);

        table_add(table, "%s", json_get_string(job, "name"));
        table_add(table, "%s", json_get_string(job, "phase"));
        if (json_get_int(job, "max_steps"))
            table_add(table, "%" G_GINT64_FORMAT "/%" G_GINT64_FORMAT, json_get_int(job, "step"),
                      json_get_int(job, "max_steps"));
        else
            table_add(table, "-");
        if (json_is_number(json_object_get(job, "loss")))
            table_add(table, "%.4f", json_get_number(job, "loss"));
        else
            table_add(table, "-");
        table_add(table, "%" G_GINT64_FORMAT, json_get_int(job, "world_size"));
        table_add(table, "%s", age);
        table_add(table, "%.*s", (int)strcspn(reason, "\n"), reason);
    }
    table_print(table);
}

static void add_integer(Table *table, const json_t *object, const char *key)
{
    if (json_is_integer(json_object_get(object, key)))
        table_add(table, "%" G_GINT64_FORMAT, json_get_int(object, key));
    else
        table_add(table, "-");
}

static void print_one(const json_t *job)
{
    g_autofree char *sentence = status_sentence(job), *left = status_time_left(job);
    g_autofree char *output_dir = printable(json_get_string(job, "output_dir"));
    const json_t *ranks = json_object_get(job, "ranks"), *checkpoint = json_object_get(job, "latest_checkpoint");

    printf("%s\n\n", sentence);
    if (json_get_int(job, "max_steps")) {
        printf("Step:        %" G_GINT64_FORMAT " of %" G_GINT64_FORMAT, json_get_int(job, "step"),
               json_get_int(job, "max_steps"));
        if (json_get_int(job, "resumed_from_step"))
            printf(", resumed from %" G_GINT64_FORMAT, json_get_int(job, "resumed_from_step"));
        printf("%s%s%s\n", left ? ", " : "", left ?: "", left ? " left" : "");
    }
    if (json_get_number(job, "tokens_per_second") > 0)
        printf("Loss:        %.4f at %.0f tokens/s\n", json_get_number(job, "loss"),
               json_get_number(job, "tokens_per_second"));
    if (json_is_object(checkpoint))
        printf("Checkpoint:  step %" G_GINT64_FORMAT "\n", json_get_int(checkpoint, "step"));
    printf("Output:      %s\n", output_dir);
    if (json_array_size(ranks) == 0)
        return;

    Table *table = table_new("RANK", "NODE", "PID", "EXIT", NULL);
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        add_integer(table, json_array_get(ranks, i), "rank");
        table_add(table, "%s", json_get_string(json_array_get(ranks, i), "node"));
        add_integer(table, json_array_get(ranks, i), "pid");
        add_integer(table, json_array_get(ranks, i), "exit_code");
    }
    putchar('\n');
    table_print(table);
}

static int run(const Verb *verb, char **argv)
{
    gboolean watch = false;
    GOptionEntry options[] = {
        {"watch", 'w', 0, G_OPTION_ARG_NONE, &watch, "Show it again every second, until the job ends"}, {0}};
    Format format;
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){options, 0, 1, FORMAT_JSON}, &format);

    for (;; g_usleep(G_USEC_PER_SEC)) {
        g_autoptr(json_t) status = names[0] ? ask_about("job", names[0]) : ask_for_all("jobs", json_object());

        if (watch && isatty(STDOUT_FILENO))
            fputs("\033[H\033[2J", stdout);
        (format == FORMAT_JSON ? print_json : names[0] ? print_one : print_all)(status);
        fflush(stdout);
        if (!watch || (names[0] && status_phase(status) > PHASE_SUSPENDED))
            return EXIT_DONE;
    }
}

const Verb verb_status = {"status", "[NAME]", "Where a job stands and why; without a name, all jobs", run};
