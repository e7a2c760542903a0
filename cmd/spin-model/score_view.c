#include "cmd/spin-model/score_view.h"

#include <inttypes.h>

#include "cmd/cli/view/table.h"

#define NAME_COLUMNS 13
#define LABEL_COLUMNS 20
/* A larger confusion matrix is left to -o json. */
#define MOST_SHOWN_LABELS 20

static void draw_label_scores(const json_t *labels, Page *page)
{
    g_autoptr(Table) table = table_new("LABEL", "PRECISION", "RECALL", "F1", "ROWS", NULL);
    json_t *label;
    size_t index;

    json_array_foreach (labels, index, label) {
        table_add(table, "%s", json_get_string(label, "label"));
        table_add(table, "%.4f", json_get_number(label, "precision"));
        table_add(table, "%.4f", json_get_number(label, "recall"));
        table_add(table, "%.4f", json_get_number(label, "f1"));
        table_add(table, "%" PRId64, json_get_int(label, "support"));
    }
    page_end_line(page);
    table_draw(table, page);
}

/* Columns go by the rows' numbers, which stay narrow whatever the labels are called. */
static void draw_confusion(const json_t *labels, const json_t *matrix, int64_t rows, Page *page)
{
    int width = MAX(snprintf(NULL, 0, "%" PRId64, rows), 2) + 2;
    size_t count = json_array_size(labels);

    page_end_line(page);
    page_flow(page, INK_PLAIN, 0, "Confusion matrix (a row for each true label, a column for each predicted one)");
    page_end_line(page);
    page_pad_to(page, LABEL_COLUMNS);
    for (size_t j = 0; j < count; j++)
        page_add(page, INK_FAINT, "%*zu", width, j);
    page_end_line(page);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *label =
            text_escape_line(json_get_string(json_array_get(labels, i), "label"), page->screen.charset);
        g_autofree char *shown = text_cut_middle(label, LABEL_COLUMNS - (int)strlen("19 "), &page->screen);

        page_add(page, INK_FAINT, "%2zu ", i);
        page_add(page, INK_PLAIN, "%s", shown);
        page_pad_to(page, LABEL_COLUMNS);
        for (size_t j = 0; j < count; j++)
            page_add(page, i == j ? INK_BOLD : INK_PLAIN, "%*lld", width,
                     json_integer_value(json_array_get(json_array_get(matrix, i), j)));
        page_end_line(page);
    }
}

void draw_scores(const json_t *report, Page *page)
{
    static const struct {
        const char *key, *name;
        int digits;
    } scores[] = {
        {"accuracy", "Accuracy", 4},
        {"f1", "F1, macro", 4},
        {"f1_micro", "F1, micro", 4},
        {"f1_weighted", "F1, weighted", 4},
        {"mse", "MSE", 4},
        {"pearson", "Pearson", 4},
        {"spearman", "Spearman", 4},
        {"exact_match", "Exact match", 4},
        {"bleu", "BLEU", 2},
        {"chrf", "chrF", 2},
    };
    const json_t *labels = json_object_get(report, "labels");
    int64_t rows = json_get_int(report, "rows"), scored = json_get_int(report, "scored_rows");

    page_flow(page, INK_PLAIN, 0, "%" PRId64 " row%s in %.1f s on %s", rows, rows == 1 ? "" : "s",
              json_get_number(report, "seconds"), json_get_string(report, "device"));
    if (scored == 0)
        page_flow(page, INK_PLAIN, 0,
                  "; no scores, since no row has a reference (--target or --label names its column)");
    else if (scored < rows)
        page_flow(page, INK_PLAIN, 0, "; the scores are of the %" PRId64 " with a reference", scored);
    page_end_line(page);
    for (size_t i = 0; i < G_N_ELEMENTS(scores); i++) {
        if (!json_is_number(json_object_get(report, scores[i].key)))
            continue;
        page_add(page, INK_PLAIN, "%-*s ", NAME_COLUMNS, scores[i].name);
        page_add(page, INK_BOLD, "%.*f", scores[i].digits, json_get_number(report, scores[i].key));
        page_end_line(page);
    }
    if (labels)
        draw_label_scores(labels, page);
    if (json_object_get(report, "confusion_matrix") && json_array_size(labels) <= MOST_SHOWN_LABELS)
        draw_confusion(labels, json_object_get(report, "confusion_matrix"), scored, page);
}
