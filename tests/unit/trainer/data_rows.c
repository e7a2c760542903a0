#include "tests/unit/trainer/data_scratch.h"
#include "trainer/data/rows.h"

static const int32_t tokens[] = {7, 50256, 0, 3, 9};

/* Row i is the first 2 + i % 4 tokens. */
static const char *write_rows(int count)
{
    const char *path = in_scratch("a.rows");
    g_autoptr(RowWriter) writer = row_writer_new(path, ROWS_TEXT, NULL);

    for (int i = 0; i < count; i++)
        g_assert_true(row_writer_add(writer, (Row){tokens, 2 + i % 4}, NULL));
    g_assert_true(row_writer_finish(writer, NULL, NULL));
    return path;
}

static void test_round_trip(void)
{
    static const int counts[] = {0, 1, 2, 5000}, longest[] = {0, 2, 3, 5};

    for (size_t c = 0; c < G_N_ELEMENTS(counts); c++) {
        g_autoptr(RowFile) file = row_file_open(write_rows(counts[c]), NULL);

        g_assert_cmpint(row_file_count(file), ==, counts[c]);
        g_assert_cmpint(row_file_longest(file), ==, longest[c]);
        for (int i = 0; i < counts[c]; i++) {
            Row row = row_file_row(file, i);

            g_assert_cmpmem(row.ids, row.length * sizeof *tokens, tokens, (2 + i % 4) * sizeof *tokens);
        }
    }
}

static void test_damage(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *content = NULL;
    size_t bytes = 0;

    g_assert_true(g_file_get_contents(write_rows(3), &content, &bytes, NULL));
    for (size_t kept = 0; kept < bytes; kept += 7) {
        g_assert_null(row_file_open(put_bytes("b.rows", content, kept), &error));
        assert_refusal(&error, SPIN_ERROR_DAMAGED, "b.rows");
    }
    content[bytes - 2 * sizeof(int64_t)] = 100;
    g_assert_null(row_file_open(put_bytes("b.rows", content, bytes), &error));
    assert_refusal(&error, SPIN_ERROR_DAMAGED, "damaged index");
    content[strlen("SPINROWS")] = ROW_FILE_FORMAT + 1;
    g_assert_null(row_file_open(put_bytes("b.rows", content, bytes), &error));
    assert_refusal(&error, SPIN_ERROR_INPUT, "has row format 5");
}

/* Runs tell their training data by these bytes. */
static void test_format_1_stays(void)
{
    const struct {
        char magic[8];
        int32_t format, longest;
        int64_t rows, tokens;
        int32_t ids[6];
        int64_t starts[3];
    } expected = {"SPINROWS", 1, 3, 2, 5, {7, 50256, 7, 50256, 0}, {0, 2, 5}};
    g_autofree char *content = NULL;
    size_t bytes = 0;

    g_assert_true(g_file_get_contents(write_rows(2), &content, &bytes, NULL));
    g_assert_cmpmem(content, bytes, &expected, sizeof expected);
}

static void test_damage_in_format_2(void)
{
    enum {
        KIND = 32,
        SPLIT = 40 + 16 + 8,
        LABEL_SIGN = SPLIT + 7,
    };
    static const uint8_t faults[][2] = {{KIND, ROWS_TEXT}, {KIND, N_ROW_KINDS}, {SPLIT, 0},
                                        {SPLIT, 1},        {SPLIT, 4},          {LABEL_SIGN, 0x80}};
    g_autoptr(RowWriter) writer = row_writer_new(in_scratch("a.rows"), ROWS_TRANSLATED, NULL);
    g_autoptr(GError) error = NULL;

    g_assert_true(row_writer_add(writer, (Row){tokens, 4, 2}, NULL) && row_writer_finish(writer, NULL, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        g_autofree char *content = NULL;
        size_t bytes = 0;

        g_assert_true(g_file_get_contents(in_scratch("a.rows"), &content, &bytes, NULL));
        content[faults[i][0]] = (char)faults[i][1];
        g_assert_null(row_file_open(put_bytes("b.rows", content, bytes), &error));
        assert_refusal(&error, SPIN_ERROR_DAMAGED, "b.rows");
    }
}

/* Three examples, of which the second is a lone token, and then a row of one. */
static const uint8_t marks[] = {MARK_FIRST, MARK_SCORED, MARK_FIRST, MARK_FIRST, MARK_UNSCORED};

static const char *write_masked_rows(void)
{
    const char *path = in_scratch("a.rows");
    g_autoptr(RowWriter) writer = row_writer_new(path, ROWS_MASKED, NULL);

    g_assert_true(row_writer_add(writer, (Row){tokens, 5, .marks = marks}, NULL));
    g_assert_true(row_writer_add(writer, (Row){tokens + 3, 2, .marks = marks}, NULL));
    g_assert_true(row_writer_finish(writer, NULL, NULL));
    return path;
}

static void test_format_3_stays(void)
{
    const char *sample = g_test_get_filename(G_TEST_DIST, "fixtures", "rows", "format-3.rows", NULL);
    g_autoptr(GMappedFile) stored = g_mapped_file_new(sample, false, NULL);
    g_autoptr(GMappedFile) written = g_mapped_file_new(write_masked_rows(), false, NULL);
    g_autoptr(RowFile) file = row_file_open(sample, NULL);
    Row row = row_file_row(file, 0), second = row_file_row(file, 1);

    g_assert_cmpmem(g_mapped_file_get_contents(written), g_mapped_file_get_length(written),
                    g_mapped_file_get_contents(stored), g_mapped_file_get_length(stored));
    g_assert_cmpmem(row.ids, row.length * sizeof *tokens, tokens, sizeof tokens);
    g_assert_cmpmem(row.marks, row.length, marks, sizeof marks);
    g_assert_cmpmem(second.marks, second.length, marks, 2);
    g_assert_cmpint(row_targets(ROWS_MASKED, row), ==, 1);
    g_assert_cmpint(row_take_example(&row).length, ==, 2);
    g_assert_cmpint(row_take_example(&row).length, ==, 1);
    g_assert_cmpint(row_take_example(&row).ids[1], ==, 9);
    g_assert_cmpint(row.length, ==, 0);
}

/* The last two bytes are the marks of the second row. */
static void test_damage_in_format_3(void)
{
    static const uint8_t faults[][2] = {
        {MARK_SCORED, MARK_SCORED}, {MARK_FIRST, MARK_UNSCORED}, {MARK_FIRST, MARK_FIRST + 1}};
    g_autoptr(GError) error = NULL;
    g_autofree char *content = NULL;
    size_t bytes = 0;

    g_assert_true(g_file_get_contents(write_masked_rows(), &content, &bytes, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        memcpy(content + bytes - 2, faults[i], 2);
        g_assert_null(row_file_open(put_bytes("b.rows", content, bytes), &error));
        assert_refusal(&error, SPIN_ERROR_DAMAGED, "damaged index");
    }
    g_assert_null(row_file_open(put_bytes("b.rows", content, bytes - 1), &error));
    assert_refusal(&error, SPIN_ERROR_DAMAGED, "does not have the size");
}

/* The sample has the prompt 1 2, and the answers 3 and 4 5. */
static void test_pairs_stay(void)
{
    const char *sample = g_test_get_filename(G_TEST_DIST, "fixtures", "rows", "format-4-pairs.rows", NULL);
    g_autoptr(RowFile) file = row_file_open(sample, NULL);
    g_autoptr(GError) error = NULL;
    g_autofree char *content = NULL;
    Row row = row_file_row(file, 0);
    size_t bytes = 0;

    g_assert_cmpint(row_scored_tokens(ROWS_PAIRED, row), ==, 3);
    g_assert_cmpint(row_take_example(&row).ids[2], ==, 3);
    g_assert_cmpint(row_take_example(&row).ids[3], ==, 5);
    g_assert_cmpint(row.length, ==, 0);
    /* The two copies of the prompt come to differ. */
    g_assert_true(g_file_get_contents(sample, &content, &bytes, NULL));
    content[40]++;
    g_assert_null(row_file_open(put_bytes("b.rows", content, bytes), &error));
    assert_refusal(&error, SPIN_ERROR_DAMAGED, "damaged index");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/rows/round-trip", test_round_trip);
    g_test_add_func("/rows/damage", test_damage);
    g_test_add_func("/rows/format-1-stays", test_format_1_stays);
    g_test_add_func("/rows/damage-in-format-2", test_damage_in_format_2);
    g_test_add_func("/rows/format-3-stays", test_format_3_stays);
    g_test_add_func("/rows/damage-in-format-3", test_damage_in_format_3);
    g_test_add_func("/rows/pairs-stay", test_pairs_stay);
    return g_test_run();
}
