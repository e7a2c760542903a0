#include "syncset/protocol/protocol.h"

const char *const desired_state_names[] = {"prepare", "run", "stop", "halt", "leave", "kill", "forget", NULL};
const char *const gang_state_names[] = {"preparing", "ready", "running", "ended", "missing", NULL};

const char *const finding_state_names[] = {"ok", "warning", "skipped", "failed", NULL};

char *gang_key(int64_t job, int64_t attempt)
{
    return g_strdup_printf("%" G_GINT64_FORMAT "-%" G_GINT64_FORMAT, job, attempt);
}
