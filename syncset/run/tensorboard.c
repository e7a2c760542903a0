#include "syncset/run/tensorboard.h"

#include <fcntl.h>
#include <glib/gstdio.h>

#include "syncset/base/files.h"
#include "syncset/run/metrics_reader.h"
#include "syncset/run/tfevents.h"
#include "syncset/spec/reporting.h"

void tensorboard_init(Tensorboard *board, const SyncSet *spec)
{
    *board = (Tensorboard){spec->output_dir, reporting_folder(spec)};
}

void tensorboard_clear(Tensorboard *board)
{
    g_clear_pointer(&board->folder, g_free);
    g_clear_pointer(&board->file, g_free);
}

static void remove_run(const Tensorboard *board, const char *file)
{
    g_autofree char *run = g_path_get_dirname(file);

    g_unlink(file);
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

static bool append(const char *path, int flags, const GByteArray *events, size_t from, GError **error)
{
    g_auto(Fd) fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0666);

    return fd < 0 ? fail_errno(error, "cannot write %s", path)
                  : write_fully(fd, events->data + from, events->len - from, path, error);
}

static bool start_run(Tensorboard *board, const char *name, const GByteArray *events, GError **error)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *stamp = g_date_time_format(now, "%Y%m%d-%H%M%S.%f");
    g_autofree char *run = g_build_filename(board->folder, stamp, NULL);

    if (!g_path_is_absolute(run))
        return fail(error, SPIN_ERROR_INPUT, "logging_dir is a URL, and must be a folder on this machine");
    board->file = g_build_filename(run, name, NULL);
    return make_folder(run, error) && append(board->file, O_CREAT | O_EXCL, events, 0, error);
}

typedef struct {
    int64_t step;
    double time;
    GByteArray *bytes;
} Event;

static void *event_of(const MetricRecord *record, const void *unused)
{
    Event event = {record->step, record->values[METRIC_TIME], g_byte_array_new()};

    tfevents_add_record(event.bytes, record);
    return g_memdup2(&event, sizeof event);
}

static void event_free(void *event)
{
    g_byte_array_unref(((Event *)event)->bytes);
    g_free(event);
}

static bool mirror(Tensorboard *board, int64_t last_step, GError **error)
{
    g_autoptr(GPtrArray) history = metrics_collect(board->output_dir, event_of, NULL, event_free, error);

    if (!history)
        return false;

    double first_time = history->len ? ((Event *)history->pdata[0])->time : 0;
    g_autofree char *name = g_strdup_printf("events.out.tfevents.%.5f.spin", first_time), *old = NULL;
    g_autofree char *old_file = g_steal_pointer(&board->file) ?: find_file(board, name);
    g_autoptr(GByteArray) events = g_byte_array_new();
    size_t old_bytes;

    board->open_step = UNSET;
    FOR_EACH (Event, event, history) {
        if (event->step > last_step)
            continue;
        if (!events->len)
            tfevents_add_header(events, event->time);
        g_byte_array_append(events, event->bytes->data, event->bytes->len);
        board->open_step = MAX(board->open_step, event->step);
    }
    /* This also completes an event that a crash cut short. */
    if (events->len && old_file && g_file_get_contents(old_file, &old, &old_bytes, NULL) && old_bytes <= events->len &&
        memcmp(old, events->data, old_bytes) == 0) {
        board->file = g_steal_pointer(&old_file);
        return append(board->file, 0, events, old_bytes, error);
    }
    if (old_file)
        remove_run(board, old_file);
    return !events->len || start_run(board, name, events, error);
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

void tensorboard_add(Tensorboard *board, const char *line, int64_t end_bytes)
{
    if (!board->folder || board->is_behind || end_bytes <= board->mirrored_bytes)
        return;

    /* The line's numbers are rounded. Going by them, mirroring the file again gives the same bytes. */
    g_autoptr(json_t) json = json_loads(line, 0, NULL);
    g_autoptr(GByteArray) event = g_byte_array_new();
    MetricRecord record;

    if (!metric_record_decode(json, &record))
        return;
    tfevents_add_record(event, &record);
    board->mirrored_bytes = end_bytes;
    board->is_behind = !board->file || record.step <= board->open_step || !append(board->file, 0, event, 0, NULL);
}

bool tensorboard_catch_up(Tensorboard *board, GError **error)
{
    if (!board->is_behind)
        return true;

    g_autofree char *metrics = metrics_path(board->output_dir);
    board->mirrored_bytes = file_size(metrics);
    board->is_behind = false;
    return tensorboard_rewind(board, INT64_MAX, error);
}
