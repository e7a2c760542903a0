#include "scheduler/metrics.h"
#include "cmd/spinctl/client.h"
#include "syncset/fields.h"

static const char *const csv_columns[] = {"step",
                                          "epoch",
                                          "time",
                                          "loss",
                                          "learning_rate",
                                          "grad_norm",
                                          "tokens_per_second",
                                          "loss_scale",
                                          "eval_set",
                                          "eval_loss",
                                          "eval_perplexity",
                                          "eval_accuracy",
                                          "eval_rows",
                                          "eval_runtime",
                                          NULL};

/* Only numbers and valid names reach a cell, so nothing needs quotes or can be taken for a formula. */
static void print_csv(const json_t *records)
{
    g_autofree char *header = g_strjoinv(",", (char **)csv_columns);

    puts(header);
    for (size_t i = 0; i < json_array_size(records); i++) {
        for (const char *const *column = csv_columns; *column; column++) {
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

static void print_table(const json_t *records)
{
    Table *table = table_new("STEP", "EPOCH", "LOSS", "RATE", "GRAD NORM", "TOKENS/S", "VALIDATION", NULL);

    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);

        add_number(table, record, "step", 15);
        table_add(table, "%.2f", json_get_number(record, "epoch"));
        add_number(table, record, "loss", 5);
        add_number(table, record, "learning_rate", 3);
        add_number(table, record, "grad_norm", 4);
        if (json_get_string(record, "eval_set")) {
            table_add(table, "%s", "");
            table_add(table, "%s: loss %.4f, perplexity %.2f", json_get_string(record, "eval_set"),
                      json_get_number(record, "eval_loss"), json_get_number(record, "eval_perplexity"));
        } else {
            table_add(table, "%.0f", json_get_number(record, "tokens_per_second"));
            table_add(table, "%s", "");
        }
    }
    table_print(table);
}

static int run(const Verb *verb, char **argv)
{
    Format format;
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){NULL, 1, 1, FORMAT_CSV}, &format);
    g_autoptr(json_t) status = ask_about("job", names[0]);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) records = metrics_read(json_get_string(status, "output_dir"), &error);

    if (!records)
        die_of(error);
    (format == FORMAT_JSON ? print_json : format == FORMAT_CSV ? print_csv : print_table)(records);
    return EXIT_DONE;
}

const Verb verb_metrics = {"metrics", "NAME", "A job's losses, learning rates and speed", run};
