/* The tokens that a tokenizer puts around every text. */
#pragma once

#include "trainer/tokenizer/component.h"

typedef struct {
    GArray *before, *after; /* int32_t */
} Frame;

/* Adds to `frame` what tokenizer.json's `post_processor`, which may be null, puts around a single text. */
bool post_processor_read(const json_t *processor, Frame *frame, GError **error);
