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
        int length;
        const int32_t *row = row_file_row(file, i, &length);

        g_assert_true(length >= 2 && length <= row_file_longest(file) && (!next || row == next));
        g_assert_nonnull(memmem(data, bytes, row, length * sizeof *row));
        next = row + length;
        tokens += length;
    }
    g_assert_cmpuint(tokens * sizeof(int32_t), <=, bytes);
    return 0;
}
