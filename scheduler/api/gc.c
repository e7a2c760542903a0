/* Serves `gc`, and a `delete` that waits until the job's files are gone. */
#include "scheduler/api/call.h"

GcProgress *serve_gc(Call *call, GcRequest *params, GError **error)
{
    return housekeeping_progress(call->housekeeping, params);
}
