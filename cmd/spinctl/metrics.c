/* `spinctl metrics` plots or lists the records in jobs' output folders. */
#include <math.h>
#include <unistd.h>

#include "cmd/spinctl/follow/loss_files.h"
#include "cmd/spinctl/rpc/members.h"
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

static void add_number(Table *table, const MetricRecord *record, Metric metric, int digits)
{
    if (!record->has[metric] || isnan(record->values[metric]))
        table_add(table, "%s", record->has[metric] ? "NaN" : "");
    else
        table_add(table, "%.*g", digits, record->values[metric]);
}

static MetricRecord record_of(json_t *row)
{
    MetricRecord record;

    metric_record_decode(row, &record);
    return record;
}

static void print_steps(const GPtrArray *rows)
{
    g_autoptr(Table) table = table_new("STEP", "EPOCH", "LOSS", "RATE", "GRAD NORM", "TOKENS/S", "VALIDATION", NULL);

    table_ends_in_prose(table);
    table_may_drop(table, "EPOCH,TOKENS/S,RATE,GRAD NORM");
    FOR_EACH (json_t, row, rows) {
        MetricRecord record = record_of(row);
        bool of_text = record.has[METRIC_EVAL_PERPLEXITY];

        table_add(table, "%" G_GINT64_FORMAT, record.step);
        table_add(table, "%.2f", record.values[METRIC_EPOCH]);
        add_number(table, &record, METRIC_LOSS, 5);
        add_number(table, &record, METRIC_LEARNING_RATE, 3);
        add_number(table, &record, METRIC_GRAD_NORM, 4);
        if (record.eval_set) {
            table_add(table, "%s", "");
            table_add(table, "%s: loss %.4f, %s %.*f", record.eval_set, record.values[METRIC_EVAL_LOSS],
                      of_text ? "perplexity" : "accuracy", of_text ? 2 : 4,
                      record.values[of_text ? METRIC_EVAL_PERPLEXITY : METRIC_EVAL_ACCURACY]);
        } else {
            table_add(table, "%.0f", record.values[METRIC_TOKENS_PER_SECOND]);
            table_add(table, "%s", "");
        }
    }
    print_table(table);
}

static void print_epochs(const GPtrArray *rows)
{
    g_autoptr(Table) table =
        table_new("EPOCH", "STEP", "LOSS", "SECONDS", "VALIDATION", "LOSS", "PERPLEXITY", "ACCURACY", "SECONDS", NULL);

    table_may_drop(table, "SECONDS,STEP,PERPLEXITY");
    FOR_EACH (json_t, row, rows) {
        MetricRecord record = record_of(row);

        add_number(table, &record, METRIC_EPOCH, 6);
        table_add(table, "%" G_GINT64_FORMAT, record.step);
        add_number(table, &record, METRIC_LOSS, 5);
        add_number(table, &record, METRIC_TRAIN_RUNTIME, 5);
        table_add(table, "%s", record.eval_set ?: "");
        add_number(table, &record, METRIC_EVAL_LOSS, 5);
        add_number(table, &record, METRIC_EVAL_PERPLEXITY, 6);
        add_number(table, &record, METRIC_EVAL_ACCURACY, 4);
        add_number(table, &record, METRIC_EVAL_RUNTIME, 5);
    }
    print_table(table);
}

/* A row stays JSON, since a command's records may have keys of their own, which `-o json` shows. */
static GPtrArray *read_rows(const char *job, json_t *(*read)(const char *output_dir, GError **error))
{
    g_autoptr(JobStatus) status = ASK(get_job, job);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) all = read(status->output_dir, &error);
    GPtrArray *rows = g_ptr_array_new_with_free_func((GDestroyNotify)json_decref);

    if (!all)
        die_of(error);
    for (size_t i = 0; i < json_array_size(all); i++)
        g_ptr_array_add(rows, json_incref(json_array_get(all, i)));
    return rows;
}

static GPtrArray *steps_of(const char *job)
{
    return read_rows(job, metrics_rows_by_step);
}

static GPtrArray *epochs_of(const char *job)
{
    return read_rows(job, metrics_rows_by_epoch);
}

static json_t *row_to_json(const void *row)
{
    return json_incref((json_t *)row);
}

static void print_plot(char *const *names)
{
    g_auto(GStrv) jobs = ask_for_jobs_named(names);
    g_autoptr(LossFiles) files = loss_files_new(true);
    g_autoptr(GPtrArray) losses = g_ptr_array_new();
    int rows = isatty(STDOUT_FILENO) ? terminal_rows(STDOUT_FILENO) - PROMPT_ROWS : PIPED_PLOT_ROWS;
    g_auto(Page) page = output_page();
    bool any = false;

    page.screen.columns = screen_is_terminal(&page.screen) ? page.screen.columns : PIPED_PLOT_COLUMNS;
    for (char **job = jobs; *job; job++) {
        g_autoptr(JobStatus) status = ASK(get_job, *job);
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

    Listing listing = {by_epoch ? epochs_of : steps_of, row_to_json, by_epoch ? print_epochs : print_steps};
    g_autoptr(json_t) rows = format == FORMAT_TEXT ? NULL : listing_to_json(&listing, names);
    if (format == FORMAT_CSV)
        print_csv(rows, by_epoch ? EPOCH_COLUMNS : STEP_COLUMNS);
    else if (format == FORMAT_JSON)
        print_json(rows);
    else
        listing_print(&listing, names);
    return EXIT_DONE;
}

const Verb verb_metrics = {"metrics", "NAME...", "Plot jobs' losses, or list them with rates and speed", run,
                           "spinctl metrics baseline lora\n"
                           "spinctl metrics wikitext --by epoch\n"
                           "spinctl metrics wikitext -o csv >wikitext.csv"};
