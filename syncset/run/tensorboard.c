#include "syncset/run/tensorboard.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "syncset/run/metrics_reader.h"
#include "syncset/run/tfevents.h"
#include "syncset/spec/reporting.h"

enum {
    BATCH_BYTES = 1 << 20,
};

void tensorboard_init(Tensorboard *board, const SyncSet *spec)
{
    *board = (Tensorboard){spec->output_dir, reporting_folder(spec)};
}

void tensorboard_clear(Tensorboard *board)
{
    g_clear_pointer(&board->folder, g_free);
    g_clear_pointer(&board->file, g_free);
}

static void remove_if_empty(const Tensorboard *board, const char *file)
{
    g_autofree char *run = g_path_get_dirname(file);

    g_rmdir(run);
    g_rmdir(board->folder);
}

/* A run that the user has copied, linked or renamed is theirs. */
static bool is_named_by_us(const char *run)
{
    return g_regex_match_simple("\\A[0-9]{8}-[0-9]{6}\\.[0-9]{6}\\z", run, G_REGEX_RAW, 0);
}

static char *find_file(const Tensorboard *board, const char *name)
{
    g_autoptr(GDir) runs = g_dir_open(board->folder, 0, NULL);

    for (const char *run; runs && (run = g_dir_read_name(runs));) {
        g_autofree char *path = g_build_filename(board->folder, run, name, NULL);

        if (is_named_by_us(run) && file_size(path) >= 0)
            return g_steal_pointer(&path);
    }
    return NULL;
}

/* Returns the path of the file in a new run's folder. */
static char *start_run(const Tensorboard *board, const char *name, GError **error)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *stamp = g_date_time_format(now, "%Y%m%d-%H%M%S.%f");
    g_autofree char *run = g_build_filename(board->folder, stamp, NULL);

    if (!g_path_is_absolute(run)) {
        fail(error, SPIN_ERROR_INPUT, "logging_dir is a URL, and must be a folder on this machine");
        return NULL;
    }
    return make_folder(run, error) ? g_build_filename(run, name, NULL) : NULL;
}

static bool append(Tensorboard *board, const uint8_t *events, size_t bytes, GError **error)
{
    g_auto(Fd) fd = open(board->file, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);

    board->bytes += (int64_t)bytes;
    return fd < 0 ? fail_errno(error, "cannot write %s", board->file)
                  : write_fully(fd, events, bytes, board->file, error);
}

/* Keeps only the bytes that are known to be right, in a new run. */
static bool retract(Tensorboard *board, GError **error)
{
    g_autofree char *name = g_path_get_basename(board->file), *old = g_steal_pointer(&board->file);

    board->file = start_run(board, name, error);
    if (!board->file)
        return false;
    if (truncate(old, board->bytes) != 0 || g_rename(old, board->file) != 0)
        return fail_errno(error, "cannot rewind %s", old);
    remove_if_empty(board, old);
    return true;
}

typedef struct {
    Tensorboard *board;
    int64_t last_step;
    char *name;         /* It is NULL before the first record. */
    GByteArray *events; /* These follow the first `board->bytes`. */
    GError *error;
} Mirror;

/* Passes over what the file has already. This also completes an event that a crash cut short. */
static bool write_events(Mirror *mirror)
{
    Tensorboard *board = mirror->board;
    const GByteArray *events = mirror->events;

    if (!board->file && !(board->file = start_run(board, mirror->name, &mirror->error)))
        return false;

    g_auto(Fd) fd = open(board->file, O_RDONLY | O_CLOEXEC);
    g_autofree uint8_t *found = g_malloc(events->len);
    ssize_t bytes = fd < 0 ? 0 : pread(fd, found, events->len, board->bytes);
    if (bytes < 0)
        return fail_errno(&mirror->error, "cannot read %s", board->file);
    if (memcmp(found, events->data, bytes) != 0)
        return retract(board, &mirror->error) && append(board, events->data, events->len, &mirror->error);
    board->bytes += bytes;
    return append(board, events->data + bytes, events->len - bytes, &mirror->error);
}

static void mirror_record(const MetricRecord *record, void *data)
{
    Mirror *mirror = data;
    Tensorboard *board = mirror->board;

    if (!mirror->name) {
        mirror->name = g_strdup_printf("events.out.tfevents.%.5f.spin", record->values[METRIC_TIME]);
        board->file = find_file(board, mirror->name);
    }
    if (mirror->error || record->step > mirror->last_step)
        return;
    if (board->open_step == UNSET)
        tfevents_add_header(mirror->events, record->values[METRIC_TIME]);
    tfevents_add_record(mirror->events, record);
    board->open_step = MAX(board->open_step, record->step);
    if (mirror->events->len >= BATCH_BYTES && write_events(mirror))
        g_byte_array_set_size(mirror->events, 0);
}

static bool mirror(Tensorboard *board, int64_t last_step, GError **error)
{
    g_autoptr(GByteArray) events = g_byte_array_new();
    Mirror mirror = {board, last_step, .events = events};

    g_clear_pointer(&board->file, g_free);
    board->bytes = 0;
    board->open_step = UNSET;

    bool is_read = metrics_visit(board->output_dir, mirror_record, &mirror, error);
    if (is_read && !mirror.error && events->len)
        write_events(&mirror);
    g_free(mirror.name);
    if (mirror.error)
        g_propagate_error(is_read ? error : NULL, mirror.error);
    if (!is_read || mirror.error)
        return false;
    if (board->file && board->bytes == 0) {
        g_unlink(board->file);
        remove_if_empty(board, board->file);
        g_clear_pointer(&board->file, g_free);
    }
    return !board->file || file_size(board->file) == board->bytes || retract(board, error);
}

static bool give_up(Tensorboard *board, GError **error)
{
    tensorboard_clear(board);
    g_prefix_error(error, "TensorBoard's events stop here until the next attempt: ");
    return false;
}

bool tensorboard_rewind(Tensorboard *board, int64_t step, GError **error)
{
    return !board->folder || mirror(board, step, error) || give_up(board, error);
}

bool tensorboard_add(Tensorboard *board, const char *lines, GError **error)
{
    if (!board->folder)
        return true;

    g_autoptr(GByteArray) events = g_byte_array_new();
    bool may_append = board->file && file_size(board->file) == board->bytes;

    /* The lines' numbers are rounded. Going by them, mirroring the file again gives the same bytes. */
    for (const char *end; may_append && (end = strchr(lines, '\n')); lines = end + 1) {
        g_autoptr(json_t) json = json_loadb(lines, end - lines, 0, NULL);
        MetricRecord record;

        may_append = metric_record_decode(json, &record) && record.step > board->open_step;
        tfevents_add_record(events, &record);
    }
    return (may_append && append(board, events->data, events->len, NULL)) ||
           tensorboard_rewind(board, INT64_MAX, error);
}
