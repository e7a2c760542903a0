/* base_model.json, which Spin saves beside an adapter to say what it was trained on. */
#pragma once

#include "syncset/base/codec.h"

#define BASE_RECORD_FORMAT 1

/* A base has either weights, or the seed that it was drawn from. */
typedef struct {
    int format;
    json_t *config;  /* The resolved configuration. */
    char *from;      /* A folder, or an id on the Hub. */
    char *revision;  /* The commit on the Hub, or NULL. */
    json_t *weights; /* A file set, or NULL. */
    int64_t seed;    /* UNSET if there are weights. */
} BaseRecord;
DECLARE_CODEC(BaseRecord, base_record)

BaseRecord *base_record_read(const char *path, GError **error);
