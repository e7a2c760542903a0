#include "syncset/protocol/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Returns where the file that holds that offset starts. */
static int64_t start_of(int64_t offset)
{
    return offset < LOG_HEAD_BYTES ? 0 : offset - offset % LOG_SEGMENT_BYTES;
}

static int64_t end_of(int64_t start)
{
    return start ? start + LOG_SEGMENT_BYTES : LOG_HEAD_BYTES;
}

static char *file_at(const char *path, int64_t start)
{
    return start ? g_strdup_printf("%s.%" G_GINT64_FORMAT, path, start) : g_strdup(path);
}

/* Returns 0 unless it is a segment. */
static int64_t start_in_name(const char *path)
{
    const char *dot = strrchr(path, '.');
    gint64 start;

    return dot && g_ascii_string_to_signed(dot + 1, 10, LOG_HEAD_BYTES, INT64_MAX / 2, &start, NULL) ? start : 0;
}

/* Returns the start of the log's first segment after `offset`, or UNSET. */
static int64_t next_segment(const char *path, int64_t offset)
{
    g_autofree char *folder = g_path_get_dirname(path), *log = g_path_get_basename(path);
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    int64_t next = UNSET;

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        int64_t start = g_str_has_prefix(name, log) ? start_in_name(name) : 0;

        if (start > offset && (next == UNSET || start < next))
            next = start;
    }
    return next;
}

bool log_is_segment(const char *path)
{
    return start_in_name(path) != 0;
}

void log_trim(const char *path)
{
    int64_t newest = start_in_name(path), start = 0;
    g_autofree char *log = newest ? g_strndup(path, strrchr(path, '.') - path) : NULL;

    while (log && (start = next_segment(log, start)) != UNSET && start + LOG_TAIL_BYTES <= newest) {
        g_autofree char *old = file_at(log, start);

        unlink(old);
    }
}

static bool append(LogWriter *log, int64_t start, const void *data, size_t bytes, GError **error)
{
    g_autofree char *path = file_at(log->path, start);

    if (log->fd < 0) {
        log_trim(path);
        log->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    }
    if (log->fd < 0 || lseek(log->fd, log->bytes - start, SEEK_SET) < 0)
        return fail_errno(error, "cannot write %s", path);
    if (!write_fully(log->fd, data, bytes, path, error))
        return false;
    log->bytes += (int64_t)bytes;
    return true;
}

bool log_append_whole(LogWriter *log, const void *data, size_t bytes, GError **error)
{
    return append(log, 0, data, bytes, error);
}

void log_append(LogWriter *log, const char *text, size_t bytes)
{
    for (size_t part; bytes > 0; text += part, bytes -= part) {
        int64_t start = start_of(log->bytes);

        part = MIN(bytes, (size_t)(end_of(start) - log->bytes));
        if (!append(log, start, text, part, NULL))
            return;
        if (log->bytes == end_of(start))
            fd_close(&log->fd);
    }
}

void log_list_files(const char *name, int64_t bytes, json_t *sizes)
{
    int64_t oldest = MAX(end_of(start_of(bytes - 1)) - LOG_TAIL_BYTES, LOG_HEAD_BYTES);

    for (int64_t start = 0; start == 0 || start < bytes; start = start ? end_of(start) : oldest) {
        g_autofree char *file = file_at(name, start);

        json_object_set_new(sizes, file, json_integer(MIN(bytes, end_of(start)) - start));
    }
}

int64_t log_size(const char *path)
{
    int64_t head_bytes = MAX(file_size(path), 0), last = 0;

    /* Files arrive in order, so a log whose head is not full has nothing else. */
    for (int64_t start; head_bytes >= LOG_HEAD_BYTES && (start = next_segment(path, last)) != UNSET;)
        last = start;

    g_autofree char *segment = last ? file_at(path, last) : NULL;
    return segment ? last + MAX(file_size(segment), 0) : head_bytes;
}

static ssize_t read_file_at(const char *log, int64_t start, int64_t offset, void *buffer, size_t bytes, GError **error)
{
    g_autofree char *path = file_at(log, start);
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd >= 0 ? pread(fd, buffer, bytes, offset - start) : errno == ENOENT ? 0 : -1;

    if (got < 0)
        fail_errno(error, "cannot read %s", path);
    return got;
}

ssize_t log_read(const char *path, int64_t *offset, void *buffer, size_t bytes, GError **error)
{
    /* The head is tried first, since the first release let it grow further. */
    ssize_t got = read_file_at(path, 0, *offset, buffer, bytes, error);

    for (int64_t at = *offset; got == 0 && bytes > 0 && at >= LOG_HEAD_BYTES; at = next_segment(path, at))
        if ((got = read_file_at(path, start_of(at), at, buffer, bytes, error)) > 0)
            *offset = at;
    return got;
}
