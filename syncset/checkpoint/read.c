/* Reads any range of any tensor from whichever parts hold it. A reader exists only if the parts tile every tensor. */
#include <inttypes.h>
#include <string.h>

#include "syncset/base/file_set.h"
#include "syncset/base/units.h"
#include "syncset/checkpoint/internal.h"
#include "syncset/checkpoint/safetensors.h"

typedef struct {
    int64_t first;
    const Safetensors *part;
    const StoredTensor *stored;
} Piece;

/* One tensor in one section. */
typedef struct {
    Section section;
    int64_t elements;
    GArray *pieces; /* These are Pieces, sorted by `first`. */
} Tiling;

struct CheckpointReader {
    char *path;
    GPtrArray *parts;    /* These are Safetensors. */
    GHashTable *tilings; /* These are keyed by checkpoint_tensor_key(). */
};

static void tiling_free(void *data)
{
    Tiling *tiling = data;

    g_array_unref(tiling->pieces);
    g_free(tiling);
}

static void expect_tensor(CheckpointReader *reader, const StoredTensor *tensor, bool has_8bit_moments)
{
    for (Section section = 0; section < N_SECTIONS; section++) {
        if (!section_is_used(section, has_8bit_moments))
            continue;

        Tiling *tiling = g_new(Tiling, 1);

        *tiling =
            (Tiling){section, section_length(section, tensor->elements), g_array_new(false, false, sizeof(Piece))};
        g_hash_table_insert(reader->tilings, checkpoint_tensor_key(section, tensor->name), tiling);
    }
}

static bool add_piece(CheckpointReader *reader, const Safetensors *part, const StoredTensor *stored)
{
    const char *colon = strrchr(stored->name, ':');

    if (!colon)
        return false;

    g_autofree char *key = g_strndup(stored->name, colon - stored->name);
    Tiling *tiling = g_hash_table_lookup(reader->tilings, key);
    Piece piece = {.part = part, .stored = stored};

    if (!tiling || !g_str_equal(stored->dtype, section_dtype(tiling->section)) || stored->elements > tiling->elements ||
        !parse_count(colon + 1, tiling->elements - stored->elements, &piece.first))
        return false;
    g_array_append_val(tiling->pieces, piece);
    return true;
}

static bool add_part(CheckpointReader *reader, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(reader->path, name, NULL);
    Safetensors *part = safetensors_open(path, error);

    if (!part)
        return false;
    g_ptr_array_add(reader->parts, part);
    for (size_t i = 0; i < safetensors_count(part); i++)
        if (!add_piece(reader, part, safetensors_at(part, i)))
            return fail(error, SPIN_ERROR_DAMAGED, "%s holds \"%s\", which lies in none of the checkpoint's tensors",
                        path, safetensors_at(part, i)->name);
    return true;
}

static int compare_pieces(const void *left, const void *right)
{
    const Piece *a = left, *b = right;

    return (a->first > b->first) - (a->first < b->first);
}

static bool check_tiling(const CheckpointReader *reader, const char *key, Tiling *tiling, GError **error)
{
    int64_t covered = 0;

    g_array_sort(tiling->pieces, compare_pieces);
    for (size_t i = 0; i < tiling->pieces->len; i++) {
        const Piece *piece = &g_array_index(tiling->pieces, Piece, i);

        if (piece->first < covered)
            return fail(error, SPIN_ERROR_DAMAGED, "%s: element %" PRId64 " of %s is stored twice", reader->path,
                        piece->first, key);
        if (piece->first > covered)
            break;
        covered += piece->stored->elements;
    }
    return covered == tiling->elements ||
           fail(error, SPIN_ERROR_DAMAGED, "%s: no part holds element %" PRId64 " of %s", reader->path, covered, key);
}

CheckpointReader *checkpoint_reader_new(const Checkpoint *checkpoint, GError **error)
{
    g_autoptr(CheckpointReader) reader = g_new0(CheckpointReader, 1);
    GHashTableIter tilings;
    void *key, *tiling;
    StoredTensor tensor;

    reader->path = g_strdup(checkpoint->path);
    reader->parts = g_ptr_array_new_with_free_func((GDestroyNotify)safetensors_close);
    reader->tilings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, tiling_free);
    for (size_t i = 0; checkpoint_tensor_at(checkpoint, i, &tensor); i++)
        expect_tensor(reader, &tensor, checkpoint_has_8bit_moments(checkpoint, i));
    FOR_FILES (file, checkpoint->files)
        if (checkpoint_file_is_part(file.name) && !add_part(reader, file.name, error))
            return NULL;
    g_hash_table_iter_init(&tilings, reader->tilings);
    while (g_hash_table_iter_next(&tilings, &key, &tiling))
        if (!check_tiling(reader, key, tiling, error))
            return NULL;
    return g_steal_pointer(&reader);
}

bool checkpoint_read(CheckpointReader *reader, Section section, const char *tensor, int64_t first, int64_t count,
                     void *values, GError **error)
{
    g_autofree char *key = checkpoint_tensor_key(section, tensor);
    const Tiling *tiling = g_hash_table_lookup(reader->tilings, key);
    int element_bytes = safetensors_element_bytes(section_dtype(section));

    g_assert(first >= 0 && count >= 0);
    if (!tiling)
        return fail(error, SPIN_ERROR_INPUT, "%s has no tensor \"%s\": it is of another model", reader->path, tensor);
    if (count > tiling->elements - first)
        return fail(error, SPIN_ERROR_INPUT, "%s: tensor \"%s\" has only %" PRId64 " elements: it is of another model",
                    reader->path, tensor, tiling->elements);
    for (size_t i = 0; i < tiling->pieces->len; i++) {
        const Piece *piece = &g_array_index(tiling->pieces, Piece, i);
        int64_t begin = MAX(first, piece->first);
        int64_t end = MIN(first + count, piece->first + piece->stored->elements);

        if (begin < end && !safetensors_read_raw(piece->part, piece->stored, begin - piece->first, end - begin,
                                                 (char *)values + (begin - first) * element_bytes, error))
            return false;
    }
    return true;
}

bool checkpoint_holds(const CheckpointReader *reader, Section section, const char *tensor)
{
    g_autofree char *key = checkpoint_tensor_key(section, tensor);

    return g_hash_table_contains(reader->tilings, key);
}

void checkpoint_reader_free(CheckpointReader *reader)
{
    if (!reader)
        return;
    g_hash_table_unref(reader->tilings);
    g_ptr_array_unref(reader->parts);
    g_free(reader->path);
    g_free(reader);
}
