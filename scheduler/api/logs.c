/* Serves the ranks' logs, a bounded piece at a time. They lie beside the database, and not in a user's folder. */
#include "scheduler/api/call.h"
#include "syncset/protocol/home.h"
#include "syncset/protocol/log_file.h"

LogSizes *serve_list_logs(Call *call, OfAttempt *params, GError **error)
{
    g_autofree char *folder = home_attempt(state_home(call->state), params->job, params->attempt);
    LogSizes *sizes = codec_new(&log_sizes_codec);

    call->skips_commit = true;
    for (int rank = 0, count = home_count_logs(folder); rank < count; rank++) {
        g_autofree char *path = home_log(folder, rank);

        g_array_append_vals(sizes->bytes, &(int64_t){log_size(path)}, 1);
    }
    return sizes;
}

LogPiece *serve_read_log(Call *call, LogRange *params, GError **error)
{
    g_autofree char *folder = home_attempt(state_home(call->state), params->of.job, params->of.attempt);
    g_autofree char *path = home_log(folder, params->rank);
    GByteArray *piece = call->payload = g_byte_array_sized_new(params->bytes);
    int64_t offset = params->offset;

    call->skips_commit = true;
    /* A piece may span two files of the log, but ends at a gap. */
    while (piece->len < params->bytes) {
        int64_t at = offset + piece->len;
        ssize_t bytes = log_read(path, &at, piece->data + piece->len, params->bytes - piece->len, error);

        if (bytes < 0)
            return NULL;
        if (bytes == 0 || (piece->len && at != offset + piece->len))
            break;
        offset = at - piece->len;
        piece->len += bytes;
    }
    return NEW(LogPiece, offset);
}
