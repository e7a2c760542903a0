/* The input is a metrics.jsonl. It must read the same whole as when it grows, and a rewind must keep what it should. */
#include "syncset/run/metrics.h"

#include "syncset/base/files.h"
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(MetricsReader) follower = metrics_reader_new(input_folder());
    g_autoptr(MetricsReader) latecomer = metrics_reader_new(input_folder());

    input_file(METRICS_FILE, data, bytes / 2);
    size_t followed = read_on(follower);
    const char *path = input_file(METRICS_FILE, data, bytes);
    g_assert_cmpuint(followed + read_on(follower), ==, read_on(latecomer));

    g_autoptr(json_t) steps = metrics_rows_by_step(input_folder(), NULL);
    g_autoptr(json_t) epochs = metrics_rows_by_epoch(input_folder(), NULL);
    int64_t length = 0;
    g_assert_true(steps && epochs && metrics_rewind(input_folder(), INT64_MAX, &length, NULL));
    g_assert_cmpint(file_size(path), ==, length);
    return 0;
}
