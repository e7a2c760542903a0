/* What follows a manifest's checksum, sealed with the right one so that it gets past that; and the input unsealed. */
#include "syncset/checkpoint/checkpoint.h"
#include "tests/fuzz/support/input.h"

#define ELEMENTS 300

/* The seeds name this part. It has a tensor with fp32 moments, and one with two blocks of 8-bit moments. */
static void write_part(void)
{
    static const float zeros[ELEMENTS];
    g_autoptr(GArray) slices = g_array_new(false, false, sizeof(TensorSlice));
    g_autoptr(json_t) files = json_object();

    for (int in_8bit = 0; in_8bit < 2; in_8bit++)
        for (Section section = 0; section < N_SECTIONS; section++) {
            TensorSlice slice = {section, in_8bit ? "q" : "w", 0, section_length(section, ELEMENTS), zeros};

            if (section_is_used(section, in_8bit))
                g_array_append_val(slices, slice);
        }
    g_assert_true(checkpoint_write_part(input_folder(), 0, 1, (TensorSlice *)slices->data, slices->len, files, NULL));
}

/* Whatever an accepted checkpoint lists can be read whole. */
static void read_tensors(const Checkpoint *checkpoint, CheckpointReader *reader)
{
    float values[ELEMENTS];
    StoredTensor tensor;

    for (size_t i = 0; checkpoint_tensor_at(checkpoint, i, &tensor); i++)
        for (Section section = 0; section < N_SECTIONS; section++)
            g_assert_true(!checkpoint_holds(reader, section, tensor.name) ||
                          checkpoint_read(reader, section, tensor.name, 0, section_length(section, tensor.elements),
                                          values, NULL));
}

static void open_manifest(const void *data, size_t bytes)
{
    g_autoptr(GError) error = NULL;
    const char *name;
    json_t *entry;

    input_file(CHECKPOINT_MANIFEST, data, bytes);

    g_autoptr(Checkpoint) checkpoint = checkpoint_open(input_folder(), &error);
    if (!accepted(checkpoint, error))
        return;
    g_assert_cmpint(checkpoint->step, >=, 0);
    json_object_foreach (checkpoint->files, name, entry)
        g_assert_true(*name && !strchr(name, '/') && !g_str_equal(name, ".."));
    checkpoint_verify(checkpoint, NULL);

    g_autoptr(CheckpointReader) reader = checkpoint_reader_new(checkpoint, &error);
    if (accepted(reader, error))
        read_tensors(checkpoint, reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(GString) sealed = g_string_new("{\n  \"checksum\": \"");
    static bool has_part;

    if (!has_part)
        write_part();
    has_part = true;
    hasher_add(hasher, data, bytes);

    Blob seal = hasher_result(hasher);
    g_string_append_len(g_string_append(sealed, seal.checksum.hex), (const char *)data, (gssize)bytes);
    open_manifest(sealed->str, sealed->len);
    open_manifest(data, bytes);
    return 0;
}
