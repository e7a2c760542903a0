/* The bytes of a TensorBoard event file: Event messages in protobuf's encoding, each framed as a TFRecord. */
#pragma once

#include "syncset/base/json.h"

/* What a file begins with. */
void tfevents_add_header(GByteArray *file, double unix_seconds);
/* The figures of a record of metrics.jsonl, under the tags that the Hugging Face Trainer gives them. */
void tfevents_add_record(GByteArray *file, const json_t *record);
