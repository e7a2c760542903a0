/* Where the CUDA module is. Apart from its loader, so that spinctl can ask without linking the engine. */
#pragma once

#include "syncset/base/error.h"

#define MODULE_VARIABLE "SPIN_CUDA_MODULE"

/* Returns its path, for g_free. The file may be missing. */
char *cuda_module_path(void);
/* Whether this build has the module. If not, `notes` says so once, unless an empty $SPIN_CUDA_MODULE asks for none. */
bool cuda_can_be_default(GPtrArray *notes);
