/* The environment of a login on this node, from which each rank's starts. */
#pragma once

#include <stdbool.h>

/* Returns NAME=VALUE, of which a later one wins. They last as long as the process. It is for any worker. */
const char *const *login_environment(bool is_controllers_machine);
