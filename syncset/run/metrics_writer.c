#include "syncset/run/metrics_writer.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "syncset/base/files.h"

enum {
    /* The records of one step take far less. */
    END_BYTES = 64 << 10,
};

struct MetricsWriter {
    char *folder, *path;
    GString *unwritten;
    /* These tell of the file as the writer first found it. The last is NULL once a record has been new. */
    bool has_looked;
    int64_t last_step;
    double last_time;
    char *end;
};

MetricsWriter *metrics_writer_new(const char *folder)
{
    return NEW(MetricsWriter, g_strdup(folder), metrics_path(folder), g_string_new(NULL), .last_step = UNSET);
}

void metrics_writer_free(MetricsWriter *writer)
{
    g_free(writer->folder);
    g_free(writer->path);
    g_string_free(writer->unwritten, true);
    g_free(writer->end);
    g_free(writer);
}

static void look_at_end(MetricsWriter *writer)
{
    g_auto(Fd) fd = open(writer->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    writer->has_looked = true;
    writer->end = g_malloc0(END_BYTES + 1);
    if (pread(fd, writer->end, END_BYTES, MAX(file_size(writer->path) - END_BYTES, 0)) <= 0)
        return;

    g_auto(GStrv) lines = g_strsplit(writer->end, "\n", -1);
    for (guint i = g_strv_length(lines); i-- > 0 && writer->last_step == UNSET;) {
        g_autoptr(json_t) json = json_loads(lines[i], 0, NULL);
        MetricRecord record;

        if (metric_record_decode(json, &record)) {
            writer->last_step = record.step;
            writer->last_time = record.values[METRIC_TIME];
        }
    }
}

void metrics_writer_add(MetricsWriter *writer, const json_t *record)
{
    g_autofree char *line = json_dumps(record, JSON_COMPACT | JSON_AS_TYPED);

    if (!writer->has_looked)
        look_at_end(writer);

    /* Going by the time too, a line that the user has added cannot hold back new ones. The file's times are rounded. */
    bool is_earlier = json_get_int(record, "step") < writer->last_step &&
                      json_get_number(record, metric_keys[METRIC_TIME]) < writer->last_time + 1e-3;
    if (writer->end && (is_earlier || strstr(writer->end, line)))
        return;
    g_clear_pointer(&writer->end, g_free);
    g_string_append_printf(writer->unwritten, "%s\n", line);
}

static bool append(const MetricsWriter *writer, GError **error)
{
    g_auto(Fd) fd = open(writer->path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    struct stat status;
    char last = '\n';

    if (fd < 0 || fstat(fd, &status) != 0 || (status.st_size && pread(fd, &last, 1, status.st_size - 1) < 0))
        return fail_errno(error, "cannot write %s", writer->path);
    if ((last == '\n' || write_fully(fd, "\n", 1, writer->path, error)) &&
        write_fully(fd, writer->unwritten->str, writer->unwritten->len, writer->path, error))
        return true;
    /* A full disk must leave no half line. */
    G_GNUC_UNUSED int ignored = ftruncate(fd, status.st_size);
    return false;
}

char *metrics_writer_flush(MetricsWriter *writer, GError **error)
{
    if (writer->unwritten->len && !(make_folder(writer->folder, error) && append(writer, error)))
        return NULL;

    char *lines = g_string_free(writer->unwritten, false);
    writer->unwritten = g_string_new(NULL);
    return lines;
}

typedef struct {
    MetricsReader *reader;
    int64_t step;
    GArray *dropped; /* These are ByteRanges, in order. */
} Rewind;

static void drop(GArray *dropped, ByteRange range)
{
    ByteRange *last = dropped->len ? &g_array_index(dropped, ByteRange, dropped->len - 1) : NULL;

    if (last && last->end == range.begin)
        last->end = range.end;
    else if (range.begin < range.end)
        g_array_append_val(dropped, range);
}

static bool stays(int64_t step, int64_t next_step, void *rewind)
{
    return step <= ((Rewind *)rewind)->step;
}

static void drop_if_later(const MetricRecord *record, void *data)
{
    const Rewind *rewind = data;

    if (record->step > rewind->step)
        drop(rewind->dropped, metrics_reader_line(rewind->reader));
}

static bool copy_without(const char *path, const GArray *dropped, const char *copy, GError **error)
{
    g_auto(Fd) from = open(path, O_RDONLY | O_CLOEXEC), to = open(copy, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    g_autofree char *piece = g_malloc(END_BYTES);
    struct stat status;

    if (from < 0 || to < 0 || fstat(from, &status) != 0)
        return fail_errno(error, "cannot rewrite %s", path);
    fchmod(to, status.st_mode & 0777);
    for (int64_t i = 0, at = 0; i <= dropped->len; i++) {
        ByteRange gap = i < dropped->len ? g_array_index(dropped, ByteRange, i) : (ByteRange){status.st_size};

        for (ssize_t bytes; at < gap.begin; at += bytes) {
            bytes = pread(from, piece, MIN(END_BYTES, gap.begin - at), at);
            if (bytes <= 0)
                return fail_errno(error, "cannot read %s", path);
            if (!write_fully(to, piece, bytes, copy, error))
                return false;
        }
        at = gap.end;
    }
    return sync_path(copy, error);
}

bool metrics_copy(const char *output_dir, const char *copy, GError **error)
{
    g_autofree char *path = metrics_path(output_dir);

    return file_size(path) <= 0 || copy_without(path, &(GArray){0}, copy, error);
}

bool metrics_rewind(const char *output_dir, int64_t step, GError **error)
{
    g_autoptr(MetricsReader) reader = metrics_reader_new(output_dir);
    g_autoptr(GArray) dropped = g_array_new(false, false, sizeof(ByteRange));
    g_autofree char *path = metrics_path(output_dir),
                    *copy = g_build_filename(output_dir, "." METRICS_FILE ".rewound", NULL);
    Rewind rewind = {reader, step, dropped};

    metrics_reader_skip(reader, stays, &rewind);
    if (!metrics_reader_scan(reader, drop_if_later, &rewind, error))
        return false;
    /* A power cut may have left the last line without its end. */
    drop(dropped, (ByteRange){metrics_reader_line(reader).end, file_size(path)});
    if (!dropped->len)
        return true;

    ByteRange first = g_array_index(dropped, ByteRange, 0);
    if (first.end == file_size(path))
        return truncate(path, first.begin) == 0 || fail_errno(error, "cannot shorten %s", path);
    return copy_without(path, dropped, copy, error) &&
           (rename(copy, path) == 0 || fail_errno(error, "cannot replace %s", path));
}
