/* Zeroed host memory that costs nothing until it is touched, and then comes in huge pages if it is large. */
#pragma once

#include "syncset/base/error.h"

#define HUGE_PAGE_BYTES (2 << 20)

void *pages_map(size_t bytes, GError **error);
/* Does nothing for NULL. */
void pages_unmap(void *pages, size_t bytes);
