/* The input is a metrics.jsonl. It must read the same whole as when it grows, and a rewind must keep what it should. */
#include "syncset/run/metrics.h"

#include "syncset/run/metrics_writer.h"
#include "tests/fuzz/support/input.h"

static size_t read_on(MetricsReader *reader)
{
    size_t records = 0;

    for (MetricsPiece piece = {.has_more = true}; piece.has_more;) {
        g_assert_true(metrics_reader_fill(reader, &piece, NULL));
        g_assert_false(piece.starts_over);
        for (const MetricRecord *record; (record = metrics_reader_next(reader)); records++)
            g_assert_cmpint(record->step, >=, 0);
    }
    return records;
}

static void count(const MetricRecord *record, void *rows)
{
    ++*(size_t *)rows;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(MetricsReader) follower = metrics_reader_new(input_folder());
    g_autoptr(MetricsReader) latecomer = metrics_reader_new(input_folder());

    input_file(METRICS_FILE, data, bytes / 2);
    size_t followed = read_on(follower);
    input_file(METRICS_FILE, data, bytes);
    g_assert_cmpuint(followed + read_on(follower), ==, read_on(latecomer));

    size_t rows = 0, rows_after = 0, epochs = 0;
    g_assert_true(metrics_rows_by_step(input_folder(), count, &rows, NULL) &&
                  metrics_rows_by_epoch(input_folder(), count, &epochs, NULL));
    g_assert_true(metrics_rewind(input_folder(), INT64_MAX, NULL) &&
                  metrics_rows_by_step(input_folder(), count, &rows_after, NULL));
    g_assert_cmpuint(rows_after, ==, rows);
    return 0;
}
