/*
 * The manifest: written, read and held against the files. It opens with a checksum of all the bytes that follow, so
 * damage is found even where it leaves valid JSON.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "syncset/base/codec.h"
#include "syncset/base/file_set.h"
#include "syncset/base/files.h"
#include "syncset/checkpoint/internal.h"

#define SEAL_OPENING "{\n  \"checksum\": \""

enum {
    SEAL_BYTES = sizeof SEAL_OPENING - 1 + sizeof(Checksum) - 1,
};

/* The first SEAL_BYTES of a manifest whose other bytes are `body`. */
static char *seal_for(const char *body, size_t bytes)
{
    g_autoptr(Hasher) hasher = hasher_new();

    hasher_add(hasher, body, bytes);

    Blob blob = hasher_result(hasher);

    return g_strconcat(SEAL_OPENING, blob.checksum.hex, NULL);
}

bool checkpoint_is_of_adapter(const Checkpoint *checkpoint)
{
    return file_set_get(checkpoint->files, ADAPTER_CONFIG).json;
}

bool checkpoint_may_be_of(const Checkpoint *checkpoint, const char *run)
{
    return !run || !checkpoint->job.run || g_str_equal(run, checkpoint->job.run);
}

bool checkpoint_tensor_at(const Checkpoint *checkpoint, size_t index, StoredTensor *tensor)
{
    const json_t *entry = json_array_get(checkpoint->tensors, index);

    *tensor = (StoredTensor){json_get_string(entry, "name")};
    return tensor->name && stored_tensor_set_shape(tensor, json_object_get(entry, "shape"));
}

bool checkpoint_has_8bit_moments(const Checkpoint *checkpoint, size_t index)
{
    return json_get_int(json_array_get(checkpoint->tensors, index), CHECKPOINT_MOMENT_BITS) == 8;
}

static bool check_files(const json_t *files, GError **error)
{
    if (json_object_size(files) == 0)
        return fail(error, SPIN_ERROR_DAMAGED, "it lists no files");
    FOR_FILES (file, files) {
        if (!checkpoint_file_name_is_allowed(file.name))
            return fail(error, SPIN_ERROR_DAMAGED, "\"%s\" is not a name that a checkpoint's file can have", file.name);
        if (!checksum_is_well_formed(file.checksum) || file.bytes < 0)
            return fail(error, SPIN_ERROR_DAMAGED, "\"%s\" has no checksum and size", file.name);
    }
    return true;
}

static bool check_tensors(const Checkpoint *checkpoint, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    StoredTensor tensor;

    if (!json_is_array(checkpoint->tensors))
        return fail(error, SPIN_ERROR_DAMAGED, "it has no list of tensors");
    g_hash_table_add(seen, "__metadata__"); /* Safetensors keeps this name for itself. */
    for (size_t i = 0; i < json_array_size(checkpoint->tensors); i++) {
        if (!checkpoint_tensor_at(checkpoint, i, &tensor) || !g_hash_table_add(seen, (char *)tensor.name))
            return fail(error, SPIN_ERROR_DAMAGED, "tensor %zu lacks a name of its own or a shape", i);
        if (json_object_get(json_array_get(checkpoint->tensors, i), CHECKPOINT_MOMENT_BITS) &&
            !checkpoint_has_8bit_moments(checkpoint, i))
            return fail(error, SPIN_ERROR_DAMAGED, "the " CHECKPOINT_MOMENT_BITS " of \"%s\" are not 8", tensor.name);
    }
    return true;
}

static bool check_manifest(const void *value, GError **error)
{
    const Checkpoint *checkpoint = value;

    return (checkpoint->step >= 0 || fail(error, SPIN_ERROR_DAMAGED, "its step is negative")) &&
           check_files(checkpoint->files, error) && check_tensors(checkpoint, error);
}

/* clang-format off */
static CODEC(best_rule_codec, BestRule, MEMBERS(
    OPTIONAL(BestRule, metric_for_best_model),
    DEFAULTED(BestRule, greater_is_better),
    OPTIONAL(BestRule, eval_checksum)));

CODEC(checkpoint_job_codec, CheckpointJob, MEMBERS(
    OPTIONAL(CheckpointJob, name),
    OPTIONAL(CheckpointJob, run),
    OPTIONAL(CheckpointJob, attempt),
    OPTIONAL(CheckpointJob, identity),
    OPTIONAL(CheckpointJob, global_batch_size),
    OPTIONAL(CheckpointJob, origin),
    OPTIONAL(CheckpointJob, hub),
    OPTIONAL(CheckpointJob, resume_from_checkpoint),
    EMBEDDED(CheckpointJob, best, &best_rule_codec)));

static CODEC(manifest_codec, Checkpoint, MEMBERS(
    REQUIRED(Checkpoint, format),
    REQUIRED(Checkpoint, step),
    REQUIRED(Checkpoint, job, .of = &checkpoint_job_codec),
    OPTIONAL(Checkpoint, state),
    OPTIONAL(Checkpoint, evaluations),
    REQUIRED(Checkpoint, files),
    REQUIRED(Checkpoint, tensors)), .check = check_manifest);
/* clang-format on */

static bool refuse_manifest(const char *folder, const GError *fault, GError **error)
{
    return fail(error, SPIN_ERROR_DAMAGED, "the manifest of %s is invalid: %s", folder, fault->message);
}

bool checkpoint_check(const Checkpoint *checkpoint, GError **error)
{
    g_autoptr(GError) fault = NULL;

    return check_manifest(checkpoint, &fault) || refuse_manifest(checkpoint->path, fault, error);
}

void checkpoint_free(Checkpoint *checkpoint)
{
    if (checkpoint)
        g_free(checkpoint->path);
    codec_free(&manifest_codec, checkpoint);
}

static char *dump_manifest(Checkpoint checkpoint)
{
    checkpoint.format = CHECKPOINT_FP32_FORMAT;
    for (size_t i = 0; i < json_array_size(checkpoint.tensors); i++)
        if (checkpoint_has_8bit_moments(&checkpoint, i))
            checkpoint.format = CHECKPOINT_FORMAT;

    g_autoptr(json_t) manifest = codec_encode(&manifest_codec, &checkpoint);
    if (!checkpoint.job.best.metric_for_best_model)
        json_object_del(json_object_get(manifest, "job"), "greater_is_better");
    return json_dumps(manifest, JSON_INDENT(2));
}

bool checkpoint_write_manifest(const Checkpoint *checkpoint, GError **error)
{
    g_autofree char *path = g_build_filename(checkpoint->path, CHECKPOINT_MANIFEST, NULL);
    g_autofree char *object = dump_manifest(*checkpoint);
    g_autofree char *body = g_strconcat("\",", object + strlen("{"), "\n", NULL);
    g_autofree char *seal = seal_for(body, strlen(body));
    g_autofree char *text = g_strconcat(seal, body, NULL);

    if (strlen(text) > CHECKPOINT_MAX_MANIFEST_BYTES)
        return fail(error, SPIN_ERROR_INPUT, "cannot write %s: it would be over the limit of %d MiB", path,
                    CHECKPOINT_MAX_MANIFEST_BYTES >> 20);

    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

    return fd < 0 ? fail_errno(error, "cannot create %s", path) : write_fully(fd, text, strlen(text), path, error);
}

/* Only what is known to be gone is damage: a file behind a permission or a failing disk may be whole. */
static bool measure(const char *path, int64_t *bytes, GError **error)
{
    struct stat status;

    if (stat(path, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR ? fail(error, SPIN_ERROR_DAMAGED, "%s is missing", path)
                                                   : fail_errno(error, "cannot read %s", path);
    *bytes = status.st_size;
    return S_ISREG(status.st_mode) || fail(error, SPIN_ERROR_DAMAGED, "%s is not a file", path);
}

static bool read_manifest(const char *path, json_t **manifest, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *text = NULL;
    int64_t stated_bytes = 0;
    size_t bytes;

    if (!measure(path, &stated_bytes, error))
        return false;
    if (stated_bytes > CHECKPOINT_MAX_MANIFEST_BYTES)
        return fail(error, SPIN_ERROR_DAMAGED, "%s is over the limit of %d MiB", path,
                    CHECKPOINT_MAX_MANIFEST_BYTES >> 20);
    if (!g_file_get_contents(path, &text, &bytes, &cause))
        return fail(error, SPIN_ERROR_SYSTEM, "%s", cause->message);
    *manifest = json_loadb(text, bytes, JSON_ALLOW_NUL, NULL);
    if (!*manifest || bytes < SEAL_BYTES)
        return fail(error, SPIN_ERROR_DAMAGED, "%s is cut short or is not a manifest", path);

    /* Every format must be sealed in this way, or a damaged digit could not be told from a newer format. */
    g_autofree char *seal = seal_for(text + SEAL_BYTES, bytes - SEAL_BYTES);
    int64_t format = json_get_int(*manifest, "format");

    if (!g_str_has_prefix(text, seal))
        return fail(error, SPIN_ERROR_DAMAGED, "%s does not match its checksum", path);
    return format <= CHECKPOINT_FORMAT ||
           fail(error, SPIN_ERROR_INPUT,
                "%s has checkpoint format %" PRId64 " and this version of Spin reads up to %d; use a newer Spin", path,
                format, CHECKPOINT_FORMAT);
}

Checkpoint *checkpoint_open(const char *path, GError **error)
{
    g_autofree char *manifest_path = g_build_filename(path, CHECKPOINT_MANIFEST, NULL);
    g_autoptr(json_t) manifest = NULL;

    if (!read_manifest(manifest_path, &manifest, error))
        return NULL;

    g_autoptr(GError) fault = NULL;
    Checkpoint *checkpoint = codec_decode(&manifest_codec, manifest, &fault);
    if (checkpoint)
        checkpoint->path = g_strdup(path);
    else
        refuse_manifest(path, fault, error);
    return checkpoint;
}

static bool verify_size(const char *path, const FileEntry *file, GError **error)
{
    int64_t bytes = 0;

    return measure(path, &bytes, error) &&
           (bytes == file->bytes ||
            fail(error, SPIN_ERROR_DAMAGED, "%s has %" PRId64 " bytes instead of %" PRId64, path, bytes, file->bytes));
}

bool checkpoint_verify_file(const char *path, const FileEntry *file, GError **error)
{
    Blob blob;

    return blob_of_file(path, &blob, error) &&
           (g_str_equal(blob.checksum.hex, file->checksum) ||
            fail(error, SPIN_ERROR_DAMAGED, "%s does not match its checksum", path));
}

static bool verify_each(const Checkpoint *checkpoint, bool (*verify)(const char *, const FileEntry *, GError **),
                        GError **error)
{
    FOR_FILES (file, checkpoint->files) {
        g_autofree char *path = g_build_filename(checkpoint->path, file.name, NULL);

        if (!verify(path, &file, error))
            return false;
    }
    return true;
}

bool checkpoint_verify(const Checkpoint *checkpoint, GError **error)
{
    /* Sizes go first, since they show most damage without reading gigabytes. */
    return verify_each(checkpoint, verify_size, error) && verify_each(checkpoint, checkpoint_verify_file, error);
}
