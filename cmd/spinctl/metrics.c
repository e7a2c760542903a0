/* `spinctl metrics` plots or lists the records in jobs' output folders. */
#include <math.h>
#include <unistd.h>

#include "cmd/spinctl/follow/loss_files.h"
#include "cmd/spinctl/rpc/members.h"
#include "syncset/run/metrics.h"
#include "syncset/spec/fields/fields.h"

#define EVALUATION_COLUMNS "eval_set,eval_loss,eval_perplexity,eval_accuracy,eval_rows,eval_runtime"
#define STEP_COLUMNS "step,epoch,time,loss,learning_rate,grad_norm,tokens_per_second,loss_scale," EVALUATION_COLUMNS
#define EPOCH_COLUMNS "step,epoch,time,loss,train_runtime," EVALUATION_COLUMNS
#define DPO_COLUMNS(prefix)                                                                     \
    "," prefix "rewards/chosen," prefix "rewards/rejected," prefix "rewards/accuracies," prefix \
    "rewards/margins," prefix "logps/chosen," prefix "logps/rejected"
#define CLASSIFIER_COLUMNS ",eval_f1,eval_f1_micro,eval_mse,eval_pearson,eval_spearman"

enum {
    /* A longer table is printed in parts, each of which has its own widths. */
    MOST_TABLE_ROWS = 20000,
    PROMPT_ROWS = 2,
    PIPED_PLOT_ROWS = 22,
    PIPED_PLOT_COLUMNS = 80,
};

/* Rows are printed as they are read, since there may be millions. */
typedef struct {
    Format format;
    bool by_epoch;
    const char *job; /* It is NULL if only one job was asked for. */
    size_t rows, rows_of_job;
    Table *table;
    char *csv_columns;
} Printer;

/* Only numbers and valid names reach a cell, so nothing needs quotes or can be taken for a formula. */
static void print_csv_row(const json_t *row, const char *columns)
{
    for (const char *end; *columns; columns = *end ? end + 1 : end) {
        end = strchrnul(columns, ',');

        const json_t *value = json_object_getn(row, columns, end - columns);
        if (json_is_number(value))
            printf("%.15g", json_number_value(value));
        else if (json_is_string(value) && name_is_valid(json_string_value(value)))
            fputs(json_string_value(value), stdout);
        putchar(*end ? ',' : '\n');
    }
}

static void add_number(Table *table, const MetricRecord *record, Metric metric, int digits)
{
    if (!record->has[metric] || isnan(record->values[metric]))
        table_add(table, "%s", record->has[metric] ? "NaN" : "");
    else
        table_add(table, "%.*g", digits, record->values[metric]);
}

static Table *new_table(bool by_epoch)
{
    Table *table = by_epoch ? table_new("EPOCH", "STEP", "LOSS", "SECONDS", "VALIDATION", "LOSS", "PERPLEXITY",
                                        "ACCURACY", "SECONDS", NULL)
                            : table_new("STEP", "EPOCH", "LOSS", "RATE", "GRAD NORM", "TOKENS/S", "VALIDATION", NULL);

    if (!by_epoch)
        table_ends_in_prose(table);
    table_may_drop(table, by_epoch ? "SECONDS,STEP,PERPLEXITY" : "EPOCH,TOKENS/S,RATE,GRAD NORM");
    return table;
}

/* Beside a perplexity, the accuracy says little. */
static char *describe_scores(const MetricRecord *record)
{
    static const struct {
        Metric metric;
        const char *name;
    } scores[] = {
        {METRIC_EVAL_ACCURACY, "accuracy"},      {METRIC_EVAL_F1, "F1"},
        {METRIC_EVAL_F1_MICRO, "micro F1"},      {METRIC_EVAL_PEARSON, "Pearson"},
        {METRIC_EVAL_SPEARMAN, "Spearman"},      {METRIC_EVAL_REWARDS_ACCURACIES, "reward accuracy"},
        {METRIC_EVAL_REWARDS_MARGINS, "margin"},
    };

    if (record->has[METRIC_EVAL_PERPLEXITY])
        return g_strdup_printf(", perplexity %.2f", record->values[METRIC_EVAL_PERPLEXITY]);

    GString *text = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(scores); i++)
        if (record->has[scores[i].metric])
            g_string_append_printf(text, ", %s %.4f", scores[i].name, record->values[scores[i].metric]);
    return g_string_free(text, false);
}

static void add_step(Table *table, const MetricRecord *record)
{
    table_add(table, "%" G_GINT64_FORMAT, record->step);
    table_add(table, "%.2f", record->values[METRIC_EPOCH]);
    add_number(table, record, METRIC_LOSS, 5);
    add_number(table, record, METRIC_LEARNING_RATE, 3);
    add_number(table, record, METRIC_GRAD_NORM, 4);
    if (record->eval_set) {
        g_autofree char *scores = describe_scores(record);

        table_add(table, "%s", "");
        table_add(table, "%s: loss %.4f%s", record->eval_set, record->values[METRIC_EVAL_LOSS], scores);
    } else {
        table_add(table, "%.0f", record->values[METRIC_TOKENS_PER_SECOND]);
        table_add(table, "%s", "");
    }
}

static void add_epoch(Table *table, const MetricRecord *record)
{
    add_number(table, record, METRIC_EPOCH, 6);
    table_add(table, "%" G_GINT64_FORMAT, record->step);
    add_number(table, record, METRIC_LOSS, 5);
    add_number(table, record, METRIC_TRAIN_RUNTIME, 5);
    table_add(table, "%s", record->eval_set ?: "");
    add_number(table, record, METRIC_EVAL_LOSS, 5);
    add_number(table, record, METRIC_EVAL_PERPLEXITY, 6);
    add_number(table, record,
               record->has[METRIC_EVAL_REWARDS_ACCURACIES] ? METRIC_EVAL_REWARDS_ACCURACIES : METRIC_EVAL_ACCURACY, 4);
    add_number(table, record, METRIC_EVAL_RUNTIME, 5);
}

/* Only the first part of a job's table has the headings. */
static void end_table(Printer *printer)
{
    g_autoptr(Table) table = g_steal_pointer(&printer->table);
    g_auto(Page) page = output_page();

    if (!table)
        return;
    table_draw(table, &page);
    if (printer->rows_of_job > MOST_TABLE_ROWS)
        g_string_erase(page.text, 0, (ssize_t)strcspn(page.text->str, "\n") + 1);
    print_page(&page);
}

static void add_to_table(Printer *printer, const MetricRecord *record)
{
    if (printer->job && printer->rows_of_job == 0)
        printf("%s%s:\n", printer->rows ? "\n" : "", printer->job);
    if (printer->rows_of_job % MOST_TABLE_ROWS == 0) {
        end_table(printer);
        printer->table = new_table(printer->by_epoch);
    }
    (printer->by_epoch ? add_epoch : add_step)(printer->table, record);
}

static char *csv_columns(const Printer *printer, const JobStatus *first)
{
    bool is_dpo = g_strcmp0(first->task, "dpo") == 0;

    return g_strconcat(printer->job ? "job," : "", printer->by_epoch ? EPOCH_COLUMNS : STEP_COLUMNS,
                       g_strcmp0(first->task, "classification") == 0 ? CLASSIFIER_COLUMNS : "",
                       is_dpo && !printer->by_epoch ? DPO_COLUMNS("") : "", is_dpo ? DPO_COLUMNS("eval_") : "", NULL);
}

/* A row stays JSON, since a command's records may have keys of their own, which `-o json` shows. */
static void print_row(const MetricRecord *record, void *data)
{
    Printer *printer = data;

    if (printer->job)
        json_object_set_new(record->json, "job", json_string(printer->job));
    if (printer->format == FORMAT_JSON)
        print_json_item(record->json, printer->rows);
    else if (printer->format == FORMAT_CSV)
        print_csv_row(record->json, printer->csv_columns);
    else
        add_to_table(printer, record);
    printer->rows++;
    printer->rows_of_job++;
}

static void print_rows(char *const *names, Format format, bool by_epoch)
{
    g_auto(GStrv) jobs = ask_for_jobs_named(names);
    Printer printer = {format, by_epoch};

    for (char **job = jobs; *job; job++) {
        g_autoptr(JobStatus) status = ASK(get_job, *job);
        g_autoptr(GError) error = NULL;

        printer.job = is_single_job(names, jobs) ? NULL : *job;
        printer.rows_of_job = 0;
        if (format == FORMAT_CSV && job == jobs)
            puts(printer.csv_columns = csv_columns(&printer, status));
        if (!(by_epoch ? metrics_rows_by_epoch : metrics_rows_by_step)(status->output_dir, print_row, &printer, &error))
            die_of(error);
        if (format == FORMAT_TEXT && printer.rows == 0 && !job[1])
            printer.table = new_table(by_epoch);
        end_table(&printer);
    }
    if (format == FORMAT_JSON)
        print_json_array_end(printer.rows);
    g_free(printer.csv_columns);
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
    if (plots || (!wants_rows && isatty(STDOUT_FILENO)))
        print_plot(names);
    else
        print_rows(names, format, by_epoch);
    return EXIT_DONE;
}

const Verb verb_metrics = {"metrics", "NAME...", "Plot jobs' losses, or list them with rates and speed", run,
                           "spinctl metrics baseline lora\n"
                           "spinctl metrics wikitext --by epoch\n"
                           "spinctl metrics wikitext -o csv >wikitext.csv"};
