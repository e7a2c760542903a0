/* A row file. The sanitizer does not watch mapped memory, so the rows are held against the file's size. */
#include "trainer/data/rows.h"
#include "tests/fuzz/support/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(RowFile) file = row_file_open(input_file("train.rows", data, bytes), &error);
    const int32_t *next = NULL;
    size_t tokens = 0;

    if (!accepted(file, error))
        return 0;
    for (int64_t i = 0; i < row_file_count(file); i++) {
        RowKind kind = row_file_kind(file);
        Row row = row_file_row(file, i);

        g_assert_true(row_targets(kind, row) > 0 && row_extent(kind, row) <= row_file_longest(file));
        g_assert_true(row.split >= 0 && row.split <= row.length && (!next || row.ids == next));
        g_assert_nonnull(memmem(data, bytes, row.ids, row.length * sizeof *row.ids));
        g_assert_true(kind == ROWS_MASKED ? memmem(data, bytes, row.marks, row.length) != NULL : !row.marks);
        next = row.ids + row.length;
        tokens += row.length;

        int targets = row_scored_tokens(kind, row);

        while (row.length > 0) {
            Row example = row_take_example(&row);

            g_assert_true(example.length > 0 && !row_is_scored(kind, example, 0));
            targets -= row_scored_tokens(kind, example);
        }
        g_assert_true(targets == 0 && row.ids == next);
    }
    g_assert_cmpuint(tokens * sizeof(int32_t), <=, bytes);
    return 0;
}
