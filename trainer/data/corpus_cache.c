#include "trainer/data/corpus_cache.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>
#include <utime.h>

#include "syncset/files.h"
#include "trainer/data/rows.h"

#define INDEX_FOLDER "prepared"
/* Raise it with any change to the rows or counts that the same files and settings give. */
#define RULES_VERSION 1

static char *entry_path(const GPtrArray *sources, const CorpusSettings *settings, const Checksum *tokenizer,
                        const char *blob_folder)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(json_t) key = json_pack("[i, i, s, i, s?, i, b]", RULES_VERSION, ROW_FILE_FORMAT, tokenizer->hex,
                                      settings->end_of_text, settings->text, settings->max_length, settings->packing);

    for (size_t i = 0; i < sources->len; i++) {
        const DataSource *source = sources->pdata[i];

        json_array_append_new(key, json_pack("[s, s]", source->format->name, source->content.checksum.hex));
    }

    g_autofree char *line = json_to_line(key);

    hasher_add(hasher, line, strlen(line));

    Blob hash = hasher_result(hasher);

    return g_build_filename(blob_folder, INDEX_FOLDER, hash.checksum.hex, NULL);
}

static json_t *recall(const char *path, const char *blob_folder)
{
    g_autoptr(json_t) entry = json_read_file(path, NULL);
    const json_t *file = json_object_get(entry, "file");
    const char *checksum = json_get_string(file, "checksum");

    if (!checksum_is_well_formed(checksum) || !json_is_object(json_object_get(entry, "summary")))
        return NULL;

    g_autofree char *blob = g_build_filename(blob_folder, checksum, NULL);

    if (g_utime(blob, NULL) != 0 || file_size(blob) != json_get_int(file, "bytes"))
        return NULL;
    g_utime(path, NULL);
    return g_steal_pointer(&entry);
}

/* Neither synced nor checked: an entry that is lost or torn costs only the time to tokenize again. */
static void remember(const char *path, const json_t *entry)
{
    g_autofree char *folder = g_path_get_dirname(path);

    if (make_folder(folder, NULL))
        json_dump_file(entry, path, JSON_COMPACT);
}

static json_t *tokenize_into(GPtrArray *sources, const CorpusSettings *settings, const char *blob_folder,
                             GError **error)
{
    g_autofree char *path = g_build_filename(blob_folder, "incoming-XXXXXX", NULL);
    g_auto(Fd) reserved = g_mkstemp_full(path, O_WRONLY | O_CLOEXEC, 0600);
    Blob blob;

    if (reserved < 0) {
        fail_errno(error, "cannot write in %s", blob_folder);
        return NULL;
    }

    g_autoptr(json_t) summary = corpus_tokenize(sources, settings, path, error);

    if (summary && blob_store_move(blob_folder, path, &blob, error))
        return json_pack("{s:o, s:O}", "file", blob_to_json(&blob), "summary", summary);
    g_unlink(path);
    return NULL;
}

json_t *corpus_store(GPtrArray *sources, const CorpusSettings *settings, const Checksum *tokenizer,
                     const char *blob_folder, GError **error)
{
    for (size_t i = 0; i < sources->len; i++) {
        DataSource *source = sources->pdata[i];

        if (!blob_of_file(source->path, &source->content, error))
            return NULL;
    }

    g_autofree char *expected = entry_path(sources, settings, tokenizer, blob_folder);
    json_t *entry = recall(expected, blob_folder);

    if (entry)
        return entry;
    entry = tokenize_into(sources, settings, blob_folder, error);
    if (entry) {
        /* Not `expected`: a file may have changed since it was hashed. */
        g_autofree char *actual = entry_path(sources, settings, tokenizer, blob_folder);

        remember(actual, entry);
    }
    return entry;
}
