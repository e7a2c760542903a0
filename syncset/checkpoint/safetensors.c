/* Reads safetensors files. Nothing in a header is trusted until it has been checked against the file's size. */
#include "syncset/checkpoint/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "syncset/base/files.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

struct Safetensors {
    char *path;
    Fd fd;
    json_t *header;  /* owns the tensors' strings */
    GArray *tensors; /* StoredTensor, in the order of their bytes */
    GHashTable *by_name;
};

int safetensors_element_bytes(const char *dtype)
{
    static const struct {
        const char *name;
        int bytes;
    } types[] = {
        {"F32", 4}, {"BF16", 2}, {"F16", 2}, {"F64", 8}, {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"BOOL", 1}, {"I8", 1},
        {"U8", 1},  {"I16", 2},  {"U16", 2}, {"I32", 4}, {"U32", 4},     {"I64", 8},     {"U64", 8},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (g_strcmp0(dtype, types[i].name) == 0)
            return types[i].bytes;
    return 0;
}

static int64_t tensor_bytes(const StoredTensor *tensor)
{
    return tensor->elements * safetensors_element_bytes(tensor->dtype);
}

bool stored_tensor_set_shape(StoredTensor *tensor, const json_t *shape)
{
    if (!json_is_array(shape) || json_array_size(shape) > SAFETENSORS_MAX_DIMENSIONS)
        return false;
    tensor->dimensions = (int)json_array_size(shape);
    tensor->elements = 1;
    for (int i = 0; i < tensor->dimensions; i++) {
        const json_t *size = json_array_get(shape, i);

        tensor->shape[i] = json_integer_value(size);
        if (!json_is_integer(size) || tensor->shape[i] < 0 ||
            __builtin_mul_overflow(tensor->elements, tensor->shape[i], &tensor->elements))
            return false;
    }
    return tensor->elements <= INT64_MAX / (int64_t)sizeof(double);
}

static bool read_at(const Safetensors *file, int64_t offset, void *data, size_t bytes, GError **error)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(file->fd, (char *)data + done, bytes - done, offset + (int64_t)done);

        if (got == 0)
            return fail(error, SPIN_ERROR_DAMAGED, "%s is cut short", file->path);
        if (got < 0 && errno != EINTR)
            return fail_errno(error, "cannot read %s", file->path);
        done += MAX(got, 0);
    }
    return true;
}

static bool read_header(Safetensors *file, int64_t *data_start, GError **error)
{
    uint64_t bytes = 0;
    json_error_t fault;

    if (!read_at(file, 0, &bytes, sizeof bytes, error))
        return false;
    if (memcmp(&bytes, "version ", sizeof bytes) == 0)
        return fail(error, SPIN_ERROR_INPUT, "%s is a Git LFS pointer; fetch its content with `git lfs pull`",
                    file->path);
    if (bytes == 0 || bytes > SAFETENSORS_MAX_HEADER_BYTES)
        return fail(error, SPIN_ERROR_DAMAGED,
                    "%s is not a safetensors file, or its header is over the limit of %d MiB", file->path,
                    SAFETENSORS_MAX_HEADER_BYTES >> 20);

    g_autofree char *text = g_malloc(bytes);

    if (!read_at(file, sizeof bytes, text, bytes, error))
        return false;
    *data_start = (int64_t)(sizeof bytes + bytes);
    file->header = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &fault);
    return json_is_object(file->header) || fail(error, SPIN_ERROR_DAMAGED, "%s has a damaged header: %s", file->path,
                                                file->header ? "it is not an object" : fault.text);
}

static bool add_tensor(Safetensors *file, const char *name, const json_t *entry, int64_t data_start, GError **error)
{
    StoredTensor tensor = {.name = name};
    json_t *shape = NULL;
    json_int_t begin = 0, end = 0;

    if (json_unpack((json_t *)entry, "{s:s, s:o, s:[II!]}", "dtype", &tensor.dtype, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        !stored_tensor_set_shape(&tensor, shape))
        return fail(error, SPIN_ERROR_DAMAGED, "%s: tensor \"%s\" has no valid type, shape and offsets", file->path,
                    name);
    if (!safetensors_element_bytes(tensor.dtype))
        return fail(error, SPIN_ERROR_DAMAGED, "%s: tensor \"%s\" has the unknown type %s", file->path, name,
                    tensor.dtype);
    if (begin < 0 || end < begin || end > INT64_MAX - data_start || end - begin != tensor_bytes(&tensor))
        return fail(error, SPIN_ERROR_DAMAGED, "%s: the offsets of tensor \"%s\" do not fit its shape", file->path,
                    name);
    tensor.file_offset = data_start + begin;
    g_array_append_val(file->tensors, tensor);
    return true;
}

static int compare_places(const void *left, const void *right)
{
    const StoredTensor *a = left, *b = right;

    if (a->file_offset != b->file_offset)
        return a->file_offset < b->file_offset ? -1 : 1;
    return (a->elements > b->elements) - (a->elements < b->elements);
}

/* The format allows no gap and no overlap. */
static bool check_layout(const Safetensors *file, int64_t data_start, int64_t file_bytes, GError **error)
{
    int64_t end = data_start;

    for (size_t i = 0; i < safetensors_count(file); i++) {
        const StoredTensor *tensor = safetensors_at(file, i);

        if (tensor->file_offset != end)
            return fail(error, SPIN_ERROR_DAMAGED, "%s: tensor \"%s\" does not begin where the one before it ends",
                        file->path, tensor->name);
        end += tensor_bytes(tensor);
    }
    return end == file_bytes ||
           fail(error, SPIN_ERROR_DAMAGED, "%s is %s: it has %" PRId64 " bytes and its header describes %" PRId64,
                file->path, file_bytes < end ? "cut short" : "too long", file_bytes, end);
}

Safetensors *safetensors_open(const char *path, GError **error)
{
    g_autoptr(Safetensors) file = g_new0(Safetensors, 1);
    struct stat status;
    int64_t data_start = 0;
    const char *name;
    json_t *entry;

    file->path = g_strdup(path);
    file->tensors = g_array_new(false, false, sizeof(StoredTensor));
    file->by_name = g_hash_table_new(g_str_hash, g_str_equal);
    file->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (file->fd < 0 || fstat(file->fd, &status) != 0) {
        fail_errno(error, "cannot read %s", path);
        return NULL;
    }
    if (!read_header(file, &data_start, error))
        return NULL;
    json_object_foreach (file->header, name, entry)
        if (!g_str_equal(name, "__metadata__") && !add_tensor(file, name, entry, data_start, error))
            return NULL;
    g_array_sort(file->tensors, compare_places);
    if (!check_layout(file, data_start, status.st_size, error))
        return NULL;
    for (size_t i = 0; i < file->tensors->len; i++) {
        StoredTensor *tensor = &g_array_index(file->tensors, StoredTensor, i);

        g_hash_table_insert(file->by_name, (char *)tensor->name, tensor);
    }
    return g_steal_pointer(&file);
}

void safetensors_close(Safetensors *file)
{
    if (!file)
        return;
    fd_close(&file->fd);
    g_hash_table_unref(file->by_name);
    g_array_unref(file->tensors);
    json_decref(file->header);
    g_free(file->path);
    g_free(file);
}

size_t safetensors_count(const Safetensors *file)
{
    return file->tensors->len;
}

const StoredTensor *safetensors_at(const Safetensors *file, size_t index)
{
    g_assert(index < file->tensors->len);
    return &g_array_index(file->tensors, StoredTensor, index);
}

const StoredTensor *safetensors_find(const Safetensors *file, const char *name)
{
    return g_hash_table_lookup(file->by_name, name);
}

static float float_from_bits(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

static float widen_f16(uint16_t half)
{
    uint32_t exponent = half >> 10 & 0x1f, fraction = half & 0x3ff;
    uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + (127 - 15);
    float size = exponent ? float_from_bits(wide_exponent << 23 | fraction << 13) : (float)fraction * 0x1p-24F;

    return half & 0x8000 ? -size : size;
}

static float widen_bf16(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

static inline bool read_halves(const Safetensors *file, int64_t offset, int64_t count, float (*widen)(uint16_t),
                               float *values, GError **error)
{
    uint16_t halves[16384] = {0};

    for (int64_t done = 0; done < count; done += G_N_ELEMENTS(halves)) {
        int64_t run = MIN(count - done, (int64_t)G_N_ELEMENTS(halves));

        if (!read_at(file, offset + done * (int64_t)sizeof *halves, halves, run * sizeof *halves, error))
            return false;
        for (int64_t i = 0; i < run; i++)
            values[done + i] = widen(halves[i]);
    }
    return true;
}

bool safetensors_read_raw(const Safetensors *file, const StoredTensor *tensor, int64_t first, int64_t count,
                          void *values, GError **error)
{
    int64_t each = safetensors_element_bytes(tensor->dtype);

    g_assert(first >= 0 && count >= 0 && count <= tensor->elements - first);
    return read_at(file, tensor->file_offset + first * each, values, count * each, error);
}

bool safetensors_read(const Safetensors *file, const StoredTensor *tensor, int64_t first, int64_t count, float *values,
                      GError **error)
{
    g_assert(first >= 0 && count >= 0 && count <= tensor->elements - first);

    int64_t offset = tensor->file_offset + first * safetensors_element_bytes(tensor->dtype);

    if (g_str_equal(tensor->dtype, "F32"))
        return read_at(file, offset, values, count * sizeof *values, error);
    if (g_str_equal(tensor->dtype, "BF16"))
        return read_halves(file, offset, count, widen_bf16, values, error);
    if (g_str_equal(tensor->dtype, "F16"))
        return read_halves(file, offset, count, widen_f16, values, error);
    return fail(error, SPIN_ERROR_INPUT, "%s: tensor \"%s\" is %s; only F32, BF16 and F16 can be loaded", file->path,
                tensor->name, tensor->dtype);
}
