#include "syncset/run/metrics_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "syncset/base/python_json.h"

enum {
    PIECE_BYTES = 2 << 20,
    /* The last bytes that were taken hold a record's time, so a file that was rewound and has grown again differs. */
    TAIL_BYTES = 1024,
};

struct MetricsReader {
    char *path;
    int64_t offset;       /* Everything before this is taken. */
    GString *tail;        /* It is the bytes just before `offset`. */
    bool is_in_long_line; /* `offset` is inside a line that is too long to be a record. */
    char *piece;          /* It is freed once its lines are taken. */
    const char *at, *end; /* This is the rest of the piece, which is at `offset` in the file. */
    MetricRecord record;  /* The reader owns its JSON. */
};

char *metrics_path(const char *output_dir)
{
    return g_build_filename(output_dir, METRICS_FILE, NULL);
}

MetricsReader *metrics_reader_new(const char *output_dir)
{
    MetricsReader *reader = g_new(MetricsReader, 1);

    *reader = (MetricsReader){metrics_path(output_dir), .tail = g_string_new(NULL)};
    return reader;
}

void metrics_reader_free(MetricsReader *reader)
{
    json_decref(reader->record.json);
    g_string_free(reader->tail, true);
    g_free(reader->piece);
    g_free(reader->path);
    g_free(reader);
}

static void take_until(MetricsReader *reader, const char *end)
{
    ssize_t bytes = MIN(end - reader->at, TAIL_BYTES);

    g_string_append_len(reader->tail, end - bytes, bytes);
    g_string_erase(reader->tail, 0, MAX((ssize_t)reader->tail->len - TAIL_BYTES, 0));
    reader->offset += end - reader->at;
    reader->at = end;
}

static bool was_rewound(const MetricsReader *reader, int fd)
{
    char found[TAIL_BYTES];
    ssize_t bytes = (ssize_t)reader->tail->len;

    return bytes &&
           (pread(fd, found, bytes, reader->offset - bytes) != bytes || memcmp(found, reader->tail->str, bytes) != 0);
}

bool metrics_reader_fill(MetricsReader *reader, MetricsPiece *piece, GError **error)
{
    /* A command may have left anything under that name, even a pipe. */
    g_auto(Fd) fd = open(reader->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0 && errno != ENOENT && errno != ENOTDIR)
        return fail_errno(error, "cannot read %s", reader->path);

    bool starts_over = was_rewound(reader, fd);
    g_autofree char *text = g_malloc(PIECE_BYTES);
    ssize_t bytes = fd < 0 ? 0 : pread(fd, text, PIECE_BYTES, starts_over ? 0 : reader->offset);
    if (bytes < 0)
        return fail_errno(error, "cannot read %s", reader->path);

    *piece = (MetricsPiece){starts_over, bytes == PIECE_BYTES};
    if (starts_over) {
        reader->offset = 0;
        reader->is_in_long_line = false;
        g_string_truncate(reader->tail, 0);
    }
    replace_text(&reader->piece, g_steal_pointer(&text));
    reader->at = reader->piece;
    reader->end = reader->piece + bytes;
    if (piece->has_more && !memchr(reader->at, '\n', bytes)) {
        reader->is_in_long_line = true;
        take_until(reader, reader->end);
    }
    return true;
}

const MetricRecord *metrics_reader_next(MetricsReader *reader)
{
    for (const char *end; reader->piece && (end = memchr(reader->at, '\n', reader->end - reader->at));) {
        json_t *json = reader->is_in_long_line
                           ? NULL
                           : python_json_load(reader->at, end - reader->at, 0, ODD_NUMBERS_OF_DATA, NULL);

        reader->is_in_long_line = false;
        take_until(reader, end + 1);
        json_decref(reader->record.json);
        if (metric_record_decode(json, &reader->record))
            return &reader->record;
    }
    g_clear_pointer(&reader->piece, g_free);
    return NULL;
}

/* `places` has the index in `kept`, plus one, of each step, kind and set. */
static void put_in_place(GPtrArray *kept, GHashTable *places, const MetricRecord *record, void *item)
{
    char *key = g_strdup_printf("%" G_GINT64_FORMAT " %d %s", record->step, metric_record_is_of_epoch(record),
                                record->eval_set ?: "");
    guint place = GPOINTER_TO_UINT(g_hash_table_lookup(places, key));

    g_ptr_array_add(kept, item);
    /* This frees the earlier one, and moves the last item into its place. */
    if (place)
        g_ptr_array_remove_index_fast(kept, place - 1);
    g_hash_table_insert(places, key, GUINT_TO_POINTER(place ?: kept->len));
}

GPtrArray *metrics_collect(const char *output_dir, MetricKeep keep, const void *data, GDestroyNotify free_kept,
                           GError **error)
{
    g_autoptr(MetricsReader) reader = metrics_reader_new(output_dir);
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) kept = g_ptr_array_new_with_free_func(free_kept);

    for (MetricsPiece piece = {.has_more = true}; piece.has_more;) {
        if (!metrics_reader_fill(reader, &piece, error))
            return NULL;
        if (piece.starts_over) {
            g_ptr_array_set_size(kept, 0);
            g_hash_table_remove_all(places);
        }
        for (const MetricRecord *record; (record = metrics_reader_next(reader));) {
            void *item = keep(record, data);

            if (item)
                put_in_place(kept, places, record, item);
        }
    }
    return g_steal_pointer(&kept);
}
