/* A checkpoint that ranks are writing in an attempt's staging folder, as their `saved` reports tell of it. */
#pragma once

#include "syncset/run/output_dir.h"

typedef struct {
    const OutputDir *output;
    char *folder; /* its name in the staging folder */
    int64_t step, parts_missing;
    json_t *files, *description;
} StagedSave;

/* From any of its reports, which must still be taken. */
StagedSave staged_save_of(const OutputDir *output, const json_t *saved);
void staged_save_clear(StagedSave *save);

void staged_save_take_report(StagedSave *save, const json_t *saved);
bool staged_save_is_whole(const StagedSave *save);
/* For a thread; `save` is a StagedSave, or begins with one. */
bool staged_save_commit(void *save, GError **error);
/* Says why it will never count. */
GError *staged_save_loss(const StagedSave *save, const char *why);
/* Frees what room it still has in the staging folder. */
void staged_save_discard(const StagedSave *save);
