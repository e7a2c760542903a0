#include <unistd.h>

#include "cmd/spinctl/members.h"
#include "syncset/run/metrics.h"
#include "syncset/spec/fields.h"

#define EVALUATION_COLUMNS "eval_set,eval_loss,eval_perplexity,eval_accuracy,eval_rows,eval_runtime"
#define STEP_COLUMNS "step,epoch,time,loss,learning_rate,grad_norm,tokens_per_second,loss_scale," EVALUATION_COLUMNS
#define EPOCH_COLUMNS "step,epoch,time,loss,train_runtime," EVALUATION_COLUMNS

enum {
    PROMPT_ROWS = 2,
    PIPED_PLOT_ROWS = 22,
    PIPED_PLOT_COLUMNS = 80,
};

/* Only numbers and valid names reach a cell, so nothing needs quotes or can be taken for a formula. */
static void print_csv(const json_t *records, const char *figures)
{
    g_autofree char *header =
        g_strconcat(json_object_get(json_array_get(records, 0), "job") ? "job," : "", figures, NULL);
    g_auto(GStrv) columns = g_strsplit(header, ",", -1);

    puts(header);
    for (size_t i = 0; i < json_array_size(records); i++) {
        for (char **column = columns; *column; column++) {
            const json_t *value = json_object_get(json_array_get(records, i), *column);

            if (json_is_number(value))
                printf("%.15g", json_number_value(value));
            else if (json_is_string(value) && name_is_valid(json_string_value(value)))
                fputs(json_string_value(value), stdout);
            putchar(column[1] ? ',' : '\n');
        }
    }
}

static void add_number(Table *table, const json_t *record, const char *key, int digits)
{
    const json_t *value = json_object_get(record, key);

    if (json_is_number(value))
        table_add(table, "%.*g", digits, json_number_value(value));
    else
        table_add(table, "%s", !value ? "" : json_is_string(value) ? json_string_value(value) : "NaN");
}

static void print_steps(const json_t *records)
{
    g_autoptr(Table) table = table_new("STEP", "EPOCH", "LOSS", "RATE", "GRAD NORM", "TOKENS/S", "VALIDATION", NULL);

    table_ends_in_prose(table);
    table_may_drop(table, "EPOCH,TOKENS/S,RATE,GRAD NORM");
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);

        add_number(table, record, "step", 15);
        table_add(table, "%.2f", json_get_number(record, "epoch"));
        add_number(table, record, "loss", 5);
        add_number(table, record, "learning_rate", 3);
        add_number(table, record, "grad_norm", 4);
        if (json_get_string(record, "eval_set")) {
            bool of_text = json_object_get(record, "eval_perplexity");

            table_add(table, "%s", "");
            table_add(table, "%s: loss %.4f, %s %.*f", json_get_string(record, "eval_set"),
                      json_get_number(record, "eval_loss"), of_text ? "perplexity" : "accuracy", of_text ? 2 : 4,
                      json_get_number(record, of_text ? "eval_perplexity" : "eval_accuracy"));
        } else {
            table_add(table, "%.0f", json_get_number(record, "tokens_per_second"));
            table_add(table, "%s", "");
        }
    }
    print_table(table);
}

static void print_epochs(const json_t *records)
{
    g_autoptr(Table) table =
        table_new("EPOCH", "STEP", "LOSS", "SECONDS", "VALIDATION", "LOSS", "PERPLEXITY", "ACCURACY", "SECONDS", NULL);

    table_may_drop(table, "SECONDS,STEP,PERPLEXITY");
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);

        add_number(table, record, "epoch", 6);
        add_number(table, record, "step", 15);
        add_number(table, record, "loss", 5);
        add_number(table, record, "train_runtime", 5);
        add_number(table, record, "eval_set", 0);
        add_number(table, record, "eval_loss", 5);
        add_number(table, record, "eval_perplexity", 6);
        add_number(table, record, "eval_accuracy", 4);
        add_number(table, record, "eval_runtime", 5);
    }
    print_table(table);
}

static json_t *metrics_of(const char *job, void *by_epoch)
{
    g_autoptr(json_t) status = ask_about("job", job);
    g_autoptr(GError) error = NULL;
    json_t *rows = (*(bool *)by_epoch ? metrics_rows_by_epoch
                                      : metrics_rows_by_step)(json_get_string(status, "output_dir"), &error);

    if (!rows)
        die_of(error);
    return rows;
}

static void print_plot(char *const *names)
{
    g_auto(GStrv) jobs = ask_for_jobs_named(names);
    g_autoptr(LossFiles) files = loss_files_new();
    g_autoptr(GPtrArray) losses = g_ptr_array_new();
    int rows = isatty(STDOUT_FILENO) ? terminal_rows(STDOUT_FILENO) - PROMPT_ROWS : PIPED_PLOT_ROWS;
    g_auto(Page) page = output_page();
    bool any = false;

    page.screen.columns = screen_is_terminal(&page.screen) ? page.screen.columns : PIPED_PLOT_COLUMNS;
    for (char **job = jobs; *job; job++) {
        g_autoptr(json_t) status = ask_about("job", *job);
        Losses *of_job = loss_files_read(files, status);

        g_ptr_array_add(losses, of_job);
        any |= of_job->training->len || losses_validation(of_job);
    }
    if (!any)
        page_flow(&page, INK_PLAIN, 0, "no losses yet; a `train` job logs one every logging_steps\n");
    else if (losses->len == 1)
        draw_losses(losses->pdata[0], rows, &page);
    else
        draw_comparison(losses, rows, &page);
    print_page(&page);
}

static int run(const Verb *verb, char **argv)
{
    Format format;
    g_autofree char *by = NULL;
    gboolean plots = false;
    GOptionEntry options[] = {
        {"by", 0, 0, G_OPTION_ARG_STRING, &by, "A table, with a row for each logged step or each epoch", "step|epoch"},
        {"plot", 0, 0, G_OPTION_ARG_NONE, &plots, "Plot the losses even in a pipe, which otherwise gets a table"},
        {0}};
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){options, 1, G_MAXINT, FORMAT_CSV}, &format);
    bool by_epoch = g_strcmp0(by, "epoch") == 0, wants_rows = by || format != FORMAT_TEXT;

    if (by && !by_epoch && !g_str_equal(by, "step"))
        die(EXIT_BAD_INPUT, "--by takes step or epoch, not \"%s\"", by);
    if (plots && wants_rows)
        die(EXIT_BAD_INPUT, "--plot and %s exclude each other", by ? "--by" : "-o");
    if (plots || (!wants_rows && isatty(STDOUT_FILENO))) {
        print_plot(names);
        return EXIT_DONE;
    }

    g_autoptr(json_t) rows = ask_each_member(names, metrics_of, &by_epoch);
    if (format == FORMAT_CSV)
        print_csv(rows, by_epoch ? EPOCH_COLUMNS : STEP_COLUMNS);
    else if (format == FORMAT_JSON)
        print_json(rows);
    else
        print_by_job(rows, by_epoch ? print_epochs : print_steps);
    return EXIT_DONE;
}

const Verb verb_metrics = {"metrics", "NAME...", "Plot jobs' losses, or list them with rates and speed", run,
                           "spinctl metrics baseline lora\n"
                           "spinctl metrics wikitext --by epoch\n"
                           "spinctl metrics wikitext -o csv >wikitext.csv"};
