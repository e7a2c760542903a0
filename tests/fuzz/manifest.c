/* What follows a manifest's checksum, sealed with the right one so that it gets past that; and the input unsealed. */
#include "syncset/checkpoint/checkpoint.h"
#include "tests/fuzz/support/input.h"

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
    accepted(reader, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(GString) sealed = g_string_new("{\n  \"checksum\": \"");

    hasher_add(hasher, data, bytes);

    Blob seal = hasher_result(hasher);
    g_string_append_len(g_string_append(sealed, seal.checksum.hex), (const char *)data, (gssize)bytes);
    open_manifest(sealed->str, sealed->len);
    open_manifest(data, bytes);
    return 0;
}
