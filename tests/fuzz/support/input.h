/* What the fuzz targets share. */
#pragma once

#include <stdint.h>

#include "trainer/tokenizer/common/component.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/* A folder that lasts as long as the process. */
const char *input_folder(void);
/* Writes a file in it, and returns its path. */
const char *input_file(const char *name, const void *data, size_t bytes);
/* Takes the first line off `input`, and returns it for g_free. */
char *input_take_line(Text *input);
/* A parser gives a result or says why not, never both or neither. Returns whether it gave one. */
bool accepted(bool has_result, const GError *error);
