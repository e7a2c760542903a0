/* Serves the ranks' logs, a bounded piece at a time. They lie beside the database, and not in a user's folder. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "scheduler/api/call.h"
#include "syncset/base/files.h"
#include "syncset/protocol/home.h"

LogSizes *serve_list_logs(Call *call, OfAttempt *params, GError **error)
{
    g_autofree char *folder = home_attempt(state_home(call->state), params->job, params->attempt);
    LogSizes *sizes = codec_new(&log_sizes_codec);

    call->skips_commit = true;
    for (int rank = 0, count = home_count_logs(folder); rank < count; rank++) {
        g_autofree char *path = home_log(folder, rank);
        int64_t bytes = file_size(path);

        g_array_append_vals(sizes->bytes, &(int64_t){MAX(bytes, 0)}, 1);
    }
    return sizes;
}

Nothing *serve_read_log(Call *call, LogRange *params, GError **error)
{
    g_autofree char *folder = home_attempt(state_home(call->state), params->of.job, params->of.attempt);
    g_autofree char *path = home_log(folder, params->rank);
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);

    call->skips_commit = true;
    if (fd < 0 && errno == ENOENT)
        return NEW(Nothing);
    call->payload = g_byte_array_sized_new(params->bytes);

    ssize_t bytes = fd < 0 ? -1 : pread(fd, call->payload->data, params->bytes, params->offset);
    if (bytes < 0) {
        fail_errno(error, "cannot read %s", path);
        return NULL;
    }
    g_byte_array_set_size(call->payload, bytes);
    return NEW(Nothing);
}
