#include "syncset/checkpoint/safetensors.h"

#include <math.h>

#include "syncset/base/files.h"
#include "tests/unit/syncset/support/checkpoint_sample.h"

/* `header` is written with ' for ". */
static char *write_raw(const char *header, const void *data, size_t bytes)
{
    char *path = scratch_path("raw.safetensors");
    uint64_t length = strlen(header);
    g_autofree char *quoted = g_strdelimit(g_strdup(header), "'", '"');
    g_autoptr(GString) content = g_string_new_len((const char *)&length, sizeof length);

    g_string_append_len(g_string_append(content, quoted), data, (gssize)bytes);
    g_assert_true(g_file_set_contents(path, content->str, (gssize)content->len, NULL));
    return path;
}

static void test_round_trip(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *path = scratch_path("a.safetensors");
    const StoredTensor tensors[] = {{"matrix", .dimensions = 2, .shape = {2, 3}}, {"scalar"}};
    const float values[] = {1, 2, 3, 4, 5, 6, -7};
    g_autoptr(SafetensorsWriter) writer = safetensors_writer_new(path, tensors, 2, &error);
    Blob written, found;
    float got[3];

    g_assert_true(safetensors_writer_add(writer, values, 4, &error));
    g_assert_true(safetensors_writer_add(writer, values + 4, 3, &error));
    g_assert_true(safetensors_writer_finish(writer, &written, &error));
    g_assert_true(blob_of_file(path, &found, &error));
    g_assert_cmpstr(written.checksum.hex, ==, found.checksum.hex);

    g_autoptr(Safetensors) file = safetensors_open(path, &error);
    const StoredTensor *matrix = safetensors_find(file, "matrix");

    g_assert_cmpuint(safetensors_count(file), ==, 2);
    g_assert_null(safetensors_find(file, "__metadata__"));
    g_assert_cmpint(matrix->shape[1], ==, 3);
    g_assert_cmpint(matrix->file_offset % 8, ==, 0);
    g_assert_true(safetensors_read(file, matrix, 2, 3, got, &error));
    g_assert_cmpmem(got, sizeof got, values + 2, sizeof got);
    g_assert_true(safetensors_read(file, safetensors_at(file, 1), 0, 1, got, &error));
    g_assert_cmpfloat(got[0], ==, -7);
}

static void test_unfinished_file_is_removed(void)
{
    g_autofree char *path = scratch_path("a.safetensors");
    SafetensorsWriter *writer = safetensors_writer_new(path, &(StoredTensor){"scalar"}, 1, NULL);

    g_assert_cmpint(file_size(path), >, 0);
    safetensors_writer_free(writer);
    g_assert_cmpint(file_size(path), ==, -1);
}

static float half_by_definition(int bits, int fraction_bits, int bias)
{
    int exponent = (bits & 0x7fff) >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
    double size = ldexp(fraction + (exponent ? 1 << fraction_bits : 0), MAX(exponent, 1) - bias - fraction_bits);

    if (exponent == 2 * bias + 1)
        size = fraction ? NAN : INFINITY;
    return (float)(bits & 0x8000 ? -size : size);
}

static void assert_widens_every_value(const char *dtype, int fraction_bits, int bias)
{
    static uint16_t halves[1 << 16];
    static float values[1 << 16];
    g_autofree char *header =
        g_strdup_printf("{'t': {'dtype': '%s', 'shape': [65536], 'data_offsets': [0, 131072]}}", dtype);

    for (int bits = 0; bits < 1 << 16; bits++)
        halves[bits] = bits;

    g_autofree char *path = write_raw(header, halves, sizeof halves);
    g_autoptr(Safetensors) file = safetensors_open(path, NULL);

    g_assert_true(safetensors_read(file, safetensors_at(file, 0), 1, 0xffff, values + 1, NULL));
    for (int bits = 1; bits < 1 << 16; bits++) {
        float expected = half_by_definition(bits, fraction_bits, bias);

        g_assert_true(isnan(expected) ? isnan(values[bits]) : values[bits] == expected);
    }
}

static void test_halves(void)
{
    assert_widens_every_value("F16", 10, 15);
    assert_widens_every_value("BF16", 7, 127);
}

static void test_other_types_are_listed_but_not_loaded(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *path = write_raw("{'mask': {'dtype': 'BOOL', 'shape': [2], 'data_offsets': [0, 2]}}", "ab", 2);
    g_autoptr(Safetensors) file = safetensors_open(path, &error);
    float values[2];

    g_assert_false(safetensors_read(file, safetensors_find(file, "mask"), 0, 2, values, &error));
    assert_error_says(error, SPIN_ERROR_INPUT, "\"mask\" is BOOL");
}

static void test_bad_headers(void)
{
    static const char *const cases[][2] = {
        {"[]", "not an object"},
        {"{'t': ", "damaged header"},
        {"{'t': 1, 't': 2}", "duplicate"},
        {"{'t': {'dtype': 'F32', 'shape': [2]}}", "no valid type, shape and offsets"},
        {"{'t': {'dtype': 'F32', 'shape': [-2, -1], 'data_offsets': [0, 8]}}", "no valid"},
        {"{'t': {'dtype': 'F32', 'shape': [4294967296, 4294967296], 'data_offsets': [0, 0]}}", "no valid"},
        {"{'t': {'dtype': 'F32', 'shape': [1, 1, 1, 1, 1, 1, 1, 1, 2], 'data_offsets': [0, 8]}}", "no valid"},
        {"{'t': {'dtype': 'Q4', 'shape': [2], 'data_offsets': [0, 8]}}", "unknown type Q4"},
        {"{'t': {'dtype': 'F32', 'shape': [3], 'data_offsets': [0, 8]}}", "do not fit"},
        {"{'t': {'dtype': 'F32', 'shape': [2], 'data_offsets': [-4, 4]}}", "do not fit"},
        {"{'t': {'dtype': 'F32', 'shape': [1], 'data_offsets': [4, 8]}}", "does not begin where"},
        {"{'t': {'dtype': 'F32', 'shape': [3], 'data_offsets': [0, 12]}}", "cut short"},
        {"{'t': {'dtype': 'F32', 'shape': [1], 'data_offsets': [0, 4]}}", "too long"},
    };
    g_autoptr(GError) error = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = write_raw(cases[i][0], "12345678", 8);

        g_assert_null(safetensors_open(path, &error));
        assert_error_says(error, SPIN_ERROR_DAMAGED, cases[i][1]);
    }
}

static void test_other_files(void)
{
    static const struct {
        const char *content, *message;
        SpinError code;
    } cases[] = {
        {"", "cut short", SPIN_ERROR_DAMAGED},
        {"<!DOCTYPE html>", "over the limit of 16 MiB", SPIN_ERROR_DAMAGED},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull", SPIN_ERROR_INPUT},
    };
    g_autoptr(GError) error = NULL;
    g_autofree char *path = scratch_path("other");

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_true(g_file_set_contents(path, cases[i].content, -1, NULL));
        g_assert_null(safetensors_open(path, &error));
        assert_error_says(error, (int)cases[i].code, cases[i].message);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/safetensors/round-trip", test_round_trip);
    g_test_add_func("/safetensors/unfinished-file-is-removed", test_unfinished_file_is_removed);
    g_test_add_func("/safetensors/halves", test_halves);
    g_test_add_func("/safetensors/other-types", test_other_types_are_listed_but_not_loaded);
    g_test_add_func("/safetensors/bad-headers", test_bad_headers);
    g_test_add_func("/safetensors/other-files", test_other_files);
    return g_test_run();
}
