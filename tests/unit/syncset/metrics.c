#include "syncset/run/metrics.h"

#include <math.h>
#include <stdio.h>

#include "syncset/run/metrics_writer.h"
#include "tests/unit/test_folder.h"

/* `mode` is fopen's. The text has ' for ". */
static void put(const char *mode, const char *text)
{
    g_autofree char *path = metrics_path(test_folder()), *quoted = g_strdelimit(g_strdup(text), "'", '"');
    FILE *file = fopen(path, mode);

    g_assert_true(file && fputs(quoted, file) >= 0 && fclose(file) == 0);
}

static void assert_news(MetricsReader *reader, const char *expected)
{
    g_autoptr(GString) news = g_string_new(NULL);

    for (MetricsPiece piece = {.has_more = true}; piece.has_more;) {
        g_assert_true(metrics_reader_fill(reader, &piece, NULL));
        g_string_append(news, piece.starts_over ? "over;" : "");
        for (const MetricRecord *record; (record = metrics_reader_next(reader));)
            g_string_append_printf(news, "%d=%g;", (int)record->step, record->values[METRIC_LOSS]);
    }
    g_assert_cmpstr(news->str, ==, expected);
}

static void collect(const MetricRecord *record, void *rows)
{
    json_array_append(rows, record->json);
}

static json_t *rows_of(bool (*read)(const char *, MetricVisit, void *, GError **))
{
    json_t *rows = json_array();

    g_assert_true(read(test_folder(), collect, rows, NULL));
    return rows;
}

static void assert_rows(json_t *taken, const char *expected)
{
    g_autoptr(json_t) rows = taken;
    g_autofree char *text = json_to_line(rows);

    g_assert_cmpstr(g_strdelimit(text, "\"", '\''), ==, expected);
}

static void test_follows_a_file(void)
{
    g_autoptr(MetricsReader) reader = metrics_reader_new(test_folder());
    g_autofree char *path = metrics_path(test_folder());

    assert_news(reader, "");
    put("w", "{'step': 1, 'loss': 3}\nnonsense\n{'loss': 1}\n{'step': -1}\n{'step': 2, 'lo");
    assert_news(reader, "1=3;");
    put("a", "ss': -Infinity}\r\n");
    assert_news(reader, "2=nan;");
    assert_news(reader, "");
    put("w", "{'step': 1, 'loss': 4}\n{'step': 2, 'loss': 5}\n{'step': 3, 'loss': 6}\n{'step': 4, 'loss': 7}\n");
    assert_news(reader, "over;1=4;2=5;3=6;4=7;");
    g_assert_cmpint(remove(path), ==, 0);
    assert_news(reader, "over;");
}

static void test_lines_longer_than_a_piece_or_across_two(void)
{
    g_autoptr(MetricsReader) reader = metrics_reader_new(test_folder());
    g_autofree char *spaces = g_strnfill(3 << 19, ' ');
    g_autofree char *text = g_strconcat(spaces, "{'step': 1}\n", spaces, "{'step': 2}\n", spaces, spaces,
                                        "{'step': 3}\n{'step': 4}\n", NULL);

    put("w", text);
    assert_news(reader, "1=0;2=0;4=0;");
}

static void test_a_later_record_stands_in_the_earliers_place(void)
{
    put("w", "{'step':1,'loss':1}\n{'step':1,'eval_set':'a'}\n{'step':2,'loss':2}\n{'step':1,'loss':NaN,'mine':7}\n");
    assert_rows(rows_of(metrics_rows_by_step),
                "[{'step':1,'loss':null,'mine':7},{'step':1,'eval_set':'a'},{'step':2,'loss':2}]");
    g_assert_true(metrics_rewind(test_folder(), 1, NULL));
    assert_rows(rows_of(metrics_rows_by_step), "[{'step':1,'loss':null,'mine':7},{'step':1,'eval_set':'a'}]");

    /* The first pass does not parse the first two. */
    put("w",
        "{'step':1,'loss':1}\n{'step':2,'loss':2}\n{'step':3,'loss':3}\n{'step':2,'loss':5}\n{'step':4,'loss':4}\n");
    assert_rows(rows_of(metrics_rows_by_step),
                "[{'step':1,'loss':1},{'step':2,'loss':5},{'step':3,'loss':3},{'step':4,'loss':4}]");
}

static void test_epochs(void)
{
    put("w", "{'step':1,'epoch':0.5,'train_loss':9,'train_runtime':1}\n"
             "{'step':2,'epoch':1,'train_loss':8,'train_runtime':2}\n"
             "{'step':2,'eval_set':'a'}\n{'step':2,'eval_set':'b'}\n{'step':3,'eval_set':'a'}\n"
             "{'step':4,'epoch':2,'train_loss':7,'train_runtime':3}\n");
    assert_rows(rows_of(metrics_rows_by_epoch), "[{'step':2,'epoch':1,'train_runtime':2,'loss':8,'eval_set':'a'},"
                                                "{'step':2,'epoch':1,'train_runtime':2,'loss':8,'eval_set':'b'},"
                                                "{'step':4,'epoch':2,'train_runtime':3,'loss':7}]");
}

static void assert_file(const char *expected)
{
    g_autofree char *path = metrics_path(test_folder()), *text = NULL;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    g_assert_cmpstr(g_strdelimit(text, "\"", '\''), ==, expected);
}

static void test_a_rewind_keeps_the_users_lines(void)
{
    put("w", "{'step':1}\n# mine\n{'step':2}\n{'step':3}\n# also\n{'step':4}\n{'st");
    g_assert_true(metrics_rewind(test_folder(), 2, NULL));
    assert_file("{'step':1}\n# mine\n{'step':2}\n# also\n");
}

/* Each step's time is its number. */
static void write_steps(MetricsWriter *writer, int first, int last)
{
    for (int step = first; step <= last; step++) {
        g_autoptr(json_t) record = json_pack("{s:i, s:i}", "step", step, "time", step);

        metrics_writer_add(writer, record);
    }
    g_free(metrics_writer_flush(writer, NULL));
}

static void test_appends_whole_lines_once(void)
{
    g_autoptr(MetricsWriter) writer = metrics_writer_new(test_folder()), restarted = metrics_writer_new(test_folder());
    g_autoptr(MetricsWriter) misled = metrics_writer_new(test_folder());

    write_steps(writer, 1, 2);
    put("w", "{'step':1,");
    write_steps(writer, 3, 3);
    write_steps(restarted, 1, 4);
    assert_file("{'step':1,\n{'step':3,'time':3}\n{'step':4,'time':4}\n");
    put("w", "{'step':99}\n");
    write_steps(misled, 5, 5);
    assert_file("{'step':99}\n{'step':5,'time':5}\n");
}

static void test_encoding(void)
{
    MetricRecord record = {3, "a", "sum"};

    metric_record_set(&record, METRIC_EVAL_ROWS, 9);
    metric_record_set(&record, METRIC_EVAL_LOSS, INFINITY);
    metric_record_set(&record, METRIC_EPOCH, 1);
    assert_rows(metric_record_encode(&record),
                "{'step':3,'epoch':1.0,'eval_set':'a','eval_loss':null,'eval_rows':9,'eval_checksum':'sum'}");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/metrics/follows_a_file", test_follows_a_file);
    g_test_add_func("/metrics/long_lines", test_lines_longer_than_a_piece_or_across_two);
    g_test_add_func("/metrics/later_stands_in_place", test_a_later_record_stands_in_the_earliers_place);
    g_test_add_func("/metrics/epochs", test_epochs);
    g_test_add_func("/metrics/rewind", test_a_rewind_keeps_the_users_lines);
    g_test_add_func("/metrics/appends", test_appends_whole_lines_once);
    g_test_add_func("/metrics/encoding", test_encoding);
    return g_test_run();
}
