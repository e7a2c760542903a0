/* A header on the first line, whose length is put right, and the tensors' bytes; and the input as a whole file. */
#include "syncset/checkpoint/safetensors.h"
#include "tests/fuzz/support/input.h"

static void read_file(const void *data, size_t bytes)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Safetensors) file = safetensors_open(input_file("model.safetensors", data, bytes), &error);

    if (!accepted(file, error))
        return;
    for (size_t i = 0; i < safetensors_count(file); i++) {
        const StoredTensor *tensor = safetensors_at(file, i);
        int64_t count = MIN(tensor->elements, 16);
        float values[16];
        bool read = safetensors_read(file, tensor, tensor->elements - count, count, values, NULL);

        g_assert_true(safetensors_find(file, tensor->name) == tensor);
        g_assert_true(read || !g_str_equal(tensor->dtype, "F32"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    Text input = {(const char *)data, (const char *)data + bytes};
    g_autofree char *header = input_take_line(&input);
    guint64 header_bytes = GUINT64_TO_LE(strlen(header));
    g_autoptr(GString) file = g_string_new_len((const char *)&header_bytes, sizeof header_bytes);

    g_string_append_len(g_string_append(file, header), input.begin, (gssize)text_bytes(input));
    read_file(file->str, file->len);
    read_file(data, bytes);
    return 0;
}
