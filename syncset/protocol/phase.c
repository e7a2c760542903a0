#include "syncset/protocol/phase.h"

#include <stddef.h>

const char *const phase_names[] = {"Pending",   "Starting", "Running",   "Stopping", "Suspended",
                                   "Succeeded", "Failed",   "Cancelled", NULL};
const char *const goal_names[] = {"run", "suspend", "cancel", "delete", NULL};
