/* base_model.json, which Spin saves beside an adapter to say what it was trained on. */
#pragma once

#include "syncset/base/codec.h"
#include "syncset/spec/model_spec.h"
#include "trainer/device/quantized.h"

/* Only a record with a `quantization` is written in the second format, so that no reader can overlook that. */
#define BASE_RECORD_PLAIN_FORMAT 1
#define BASE_RECORD_FORMAT 2

/* A base has either weights, or the seed that it was drawn from. */
typedef struct {
    int format;
    json_t *config;            /* The resolved configuration. */
    char *from;                /* A folder, or an id on the Hub. */
    char *revision;            /* The commit on the Hub, or NULL. */
    json_t *weights;           /* A file set, or NULL. */
    int64_t seed;              /* UNSET if there are weights. */
    Quantization quantization; /* Only NF4 is recorded: an adapter learns to make up for its rounding. */
} BaseRecord;
DECLARE_CODEC(BaseRecord, base_record)

BaseRecord *base_record_read(const char *path, GError **error);
/* What the spec asks for or, where it is silent, what the record says. The record may be NULL. */
Quantization base_quantization(const ModelSpec *spec, const BaseRecord *record);
