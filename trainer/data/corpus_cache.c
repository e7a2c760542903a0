#include "trainer/data/corpus_cache.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>
#include <utime.h>

#include "syncset/base/files.h"
#include "trainer/data/rows.h"

#define INDEX_FOLDER "prepared"
/* Raise it with any change to the rows or counts that the same files and settings give. */
#define RULES_VERSION 4

static CODEC(row_blob_codec, struct RowBlob,
             MEMBERS(REQUIRED(struct RowBlob, checksum), REQUIRED(struct RowBlob, bytes)));

CODEC(stored_rows_codec, StoredRows,
      MEMBERS(REQUIRED(StoredRows, file, .of = &row_blob_codec),
              REQUIRED(StoredRows, summary, .of = &row_summary_codec),
              OPTIONAL(StoredRows, held_out, .of = &stored_rows_codec)));

json_t *stored_rows_file_entry(const StoredRows *rows)
{
    return codec_encode(&row_blob_codec, &rows->file);
}

static json_t *names_to_json(const char *const *names)
{
    json_t *list = names ? json_array() : json_null();

    for (; names && *names; names++)
        json_array_append_new(list, json_string(*names));
    return list;
}

static json_t *describe_shared(const CorpusSettings *settings, const Checksum *tokenizer)
{
    const SplitRules *split = &settings->split;
    const KnownLabels *labels = &settings->labels;

    return json_pack("[[i, s, i, s], [i, i, i, i, i, b, b], [f, I, I], [o, I, b, i, b]]", RULES_VERSION, tokenizer->hex,
                     settings->end_of_text, chat_format_fingerprint(settings->chat), settings->score, settings->add_eos,
                     settings->max_length, settings->max_example_length, settings->max_target_length, settings->packing,
                     settings->legacy_rows, split->held_out_fraction, (json_int_t)split->max_rows,
                     (json_int_t)split->seed, names_to_json(labels->names), (json_int_t)labels->count,
                     labels->are_learnt, labels->problem, labels->are_values);
}

static json_t *describe_entry(const CorpusEntry *entry)
{
    const CorpusSettings *settings = &entry->settings;
    const TableSpec *table = settings->table;

    return json_pack("[f, i, [s?, s?, s?, s?, s?, s?, s?, s?, s*, s*], s?, o?]", entry->weight, settings->kind,
                     settings->text, settings->target, settings->text_pair, settings->label, settings->messages,
                     settings->prompt, settings->completion, settings->tools,
                     settings->chosen
                         ?: settings->rejected ? "chosen"
                                               : NULL,
                     settings->rejected, settings->field,
                     table ? json_pack("[i, i, I, O?]", table_spec_delimiter(table), table->quoting,
                                       (json_int_t)table->skiprows, table->column_names)
                           : NULL);
}

/* Its name is a hash of all that decides the rows, so this reads every source. */
static char *index_path(const GPtrArray *entries, const Checksum *tokenizer, const char *blob_folder, GError **error)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autoptr(json_t) key = describe_shared(corpus_settings(entries), tokenizer);
    Blob content;

    FOR_EACH (CorpusEntry, entry, entries) {
        json_array_append_new(key, describe_entry(entry));
        FOR_EACH (DataSource, source, entry->sources) {
            if (!blob_of_file(source->path, &content, error))
                return NULL;
            json_array_append_new(key, json_pack("[s, s]", source->format->name, content.checksum.hex));
        }
    }

    g_autofree char *line = json_to_line(key);

    hasher_add(hasher, line, strlen(line));

    Blob hash = hasher_result(hasher);

    return g_build_filename(blob_folder, INDEX_FOLDER, hash.checksum.hex, NULL);
}

static bool renew_blob(const StoredRows *rows, const char *blob_folder)
{
    if (!rows || !checksum_is_well_formed(rows->file.checksum))
        return false;

    g_autofree char *blob = g_build_filename(blob_folder, rows->file.checksum, NULL);

    return g_utime(blob, NULL) == 0 && file_size(blob) == rows->file.bytes;
}

static StoredRows *look_up(const char *path, const CorpusSettings *settings, const char *blob_folder)
{
    g_autoptr(json_t) json = json_read_file(path, NULL);
    g_autoptr(StoredRows) entry = stored_rows_decode(json, NULL);

    if (!renew_blob(entry, blob_folder) || !settings->label != !entry->summary->data.labels ||
        (split_part_count(&settings->split) > 1 && !renew_blob(entry->held_out, blob_folder)))
        return NULL;
    g_utime(path, NULL);
    return g_steal_pointer(&entry);
}

/* The write is neither synced nor checked: an entry that is lost or torn costs only the time to tokenize again. */
static void remember(const char *path, const StoredRows *entry)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(json_t) json = stored_rows_encode(entry);

    if (make_folder(folder, NULL))
        json_dump_file(json, path, JSON_COMPACT);
}

static StoredRows *store_part(const char *path, const RowSummary *summary, const char *blob_folder, GError **error)
{
    Blob blob;

    if (!blob_store_move(blob_folder, path, &blob, error))
        return NULL;
    return codec_copy(&stored_rows_codec, &(StoredRows){{blob.checksum.hex, blob.bytes}, (RowSummary *)summary});
}

static StoredRows *store_parts(const GPtrArray *summaries, const char *const *paths, const char *blob_folder,
                               GError **error)
{
    g_autoptr(StoredRows) entry = store_part(paths[PART_MAIN], summaries->pdata[PART_MAIN], blob_folder, error);

    if (entry && summaries->len > PART_HELD_OUT &&
        !(entry->held_out = store_part(paths[PART_HELD_OUT], summaries->pdata[PART_HELD_OUT], blob_folder, error)))
        return NULL;
    return g_steal_pointer(&entry);
}

static StoredRows *tokenize_into(const GPtrArray *entries, const char *blob_folder, GError **error)
{
    g_autofree char *path = g_build_filename(blob_folder, "incoming-XXXXXX", NULL);
    g_auto(Fd) reserved = g_mkstemp_full(path, O_WRONLY | O_CLOEXEC, 0600);

    if (reserved < 0) {
        fail_errno(error, "cannot write in %s", blob_folder);
        return NULL;
    }

    g_autofree char *held_out = g_strconcat(path, "-held-out", NULL);
    const char *paths[N_PARTS] = {path, held_out};
    g_autoptr(GPtrArray) summaries = corpus_tokenize(entries, paths, error);
    StoredRows *entry = summaries ? store_parts(summaries, paths, blob_folder, error) : NULL;

    for (int part = 0; !entry && part < N_PARTS; part++)
        g_unlink(paths[part]);
    return entry;
}

StoredRows *corpus_store(const GPtrArray *entries, const Checksum *tokenizer, const char *blob_folder, GError **error)
{
    g_autofree char *before = index_path(entries, tokenizer, blob_folder, error);
    StoredRows *entry = before ? look_up(before, corpus_settings(entries), blob_folder) : NULL;

    if (!before || entry)
        return entry;
    entry = tokenize_into(entries, blob_folder, error);

    /* A file that changed meanwhile gave rows of neither content. */
    g_autofree char *after = entry ? index_path(entries, tokenizer, blob_folder, NULL) : NULL;

    if (g_strcmp0(before, after) == 0)
        remember(before, entry);
    return entry;
}
