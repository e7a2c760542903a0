#include "trainer/data/corpus_cache.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>
#include <utime.h>

#include "syncset/base/files.h"
#include "trainer/data/rows.h"

#define INDEX_FOLDER "prepared"
/* Raise it with any change to the rows or counts that the same files and settings give. */
#define RULES_VERSION 3

/* Reads every source. */
static char *entry_path(const GPtrArray *sources, const CorpusSettings *settings, const Checksum *tokenizer,
                        const char *blob_folder, GError **error)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(json_t) key = json_pack("[i, i, s, i, s?, s?, i, b, f, I, I]", RULES_VERSION, row_format(settings->kind),
                                      tokenizer->hex, settings->end_of_text, settings->text, settings->field,
                                      settings->max_length, settings->packing, settings->draw.held_out_fraction,
                                      (json_int_t)settings->draw.max_rows, (json_int_t)settings->draw.seed);

    if (settings->kind != ROWS_TEXT)
        json_array_append_new(key, json_pack("[i, s?, s?, s?, i, O?, I, b]", settings->kind, settings->target,
                                             settings->text_pair, settings->label, settings->max_target_length,
                                             settings->labels.names, (json_int_t)settings->labels.count,
                                             settings->labels.are_learnt));
    for (size_t i = 0; i < sources->len; i++) {
        const DataSource *source = sources->pdata[i];
        Blob content;

        if (!blob_of_file(source->path, &content, error))
            return NULL;
        json_array_append_new(key, json_pack("[s, s]", source->format->name, content.checksum.hex));
    }

    g_autofree char *line = json_to_line(key);

    hasher_add(hasher, line, strlen(line));

    Blob hash = hasher_result(hasher);

    return g_build_filename(blob_folder, INDEX_FOLDER, hash.checksum.hex, NULL);
}

static bool renew_part(const json_t *part, const char *blob_folder)
{
    const json_t *file = json_object_get(part, "file");
    const char *checksum = json_get_string(file, "checksum");

    if (!checksum_is_well_formed(checksum) || !json_is_object(json_object_get(part, "summary")))
        return false;

    g_autofree char *blob = g_build_filename(blob_folder, checksum, NULL);

    return g_utime(blob, NULL) == 0 && file_size(blob) == json_get_int(file, "bytes");
}

static json_t *recall(const char *path, const CorpusSettings *settings, const char *blob_folder)
{
    g_autoptr(json_t) entry = json_read_file(path, NULL);

    if (!renew_part(entry, blob_folder) ||
        (draw_parts(&settings->draw) > 1 && !renew_part(json_object_get(entry, "held_out"), blob_folder)))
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

static json_t *store_part(Part part, const json_t *summaries, const char *const *paths, const char *blob_folder,
                          GError **error)
{
    Blob blob;

    if (!blob_store_move(blob_folder, paths[part], &blob, error))
        return NULL;
    return json_pack("{s:o, s:O}", "file", blob_to_json(&blob), "summary", json_array_get(summaries, part));
}

static json_t *store_parts(const json_t *summaries, const char *const *paths, const char *blob_folder, GError **error)
{
    g_autoptr(json_t) entry = store_part(PART_MAIN, summaries, paths, blob_folder, error);

    if (entry && json_array_get(summaries, PART_HELD_OUT) &&
        json_object_set_new(entry, "held_out", store_part(PART_HELD_OUT, summaries, paths, blob_folder, error)) != 0)
        return NULL;
    return g_steal_pointer(&entry);
}

static json_t *tokenize_into(const GPtrArray *sources, const CorpusSettings *settings, const char *blob_folder,
                             GError **error)
{
    g_autofree char *path = g_build_filename(blob_folder, "incoming-XXXXXX", NULL);
    g_auto(Fd) reserved = g_mkstemp_full(path, O_WRONLY | O_CLOEXEC, 0600);

    if (reserved < 0) {
        fail_errno(error, "cannot write in %s", blob_folder);
        return NULL;
    }

    g_autofree char *held_out = g_strconcat(path, "-held-out", NULL);
    const char *paths[N_PARTS] = {path, held_out};
    g_autoptr(json_t) summaries = corpus_tokenize(sources, settings, paths, error);
    json_t *entry = summaries ? store_parts(summaries, paths, blob_folder, error) : NULL;

    for (int part = 0; !entry && part < N_PARTS; part++)
        g_unlink(paths[part]);
    return entry;
}

json_t *corpus_store(const GPtrArray *sources, const CorpusSettings *settings, const Checksum *tokenizer,
                     const char *blob_folder, GError **error)
{
    g_autofree char *before = entry_path(sources, settings, tokenizer, blob_folder, error);
    json_t *entry = before ? recall(before, settings, blob_folder) : NULL;

    if (!before || entry)
        return entry;
    entry = tokenize_into(sources, settings, blob_folder, error);

    /* A file that changed meanwhile gave rows of neither content. */
    g_autofree char *after = entry ? entry_path(sources, settings, tokenizer, blob_folder, NULL) : NULL;

    if (g_strcmp0(before, after) == 0)
        remember(before, entry);
    return entry;
}
