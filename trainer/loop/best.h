/*
 * Which of a run's saved steps has the best evaluation. Each checkpoint records its own evaluations and the best so
 * far, so whoever commits needs no other file to choose. Every rank has the same metrics, and so the same answers.
 */
#pragma once

#include "syncset/run/metric_record.h"
#include "syncset/spec/spec.h"

typedef struct {
    const TrainArgs *args;
    json_t *latest;     /* These are the records of the last evaluation, one for each set. */
    json_t *of_run;     /* This is the record of the best saved step, or NULL. */
    json_t *of_attempt; /* The earlier attempts' best may have been deleted, so this attempt saves its own too. */
} Best;

void best_clear(Best *best);
/* Takes the `evaluations` of the checkpoint that is resumed. Only those of the rows with that checksum compete. */
void best_resume(Best *best, const json_t *evaluations, const char *eval_checksum);
/* Whether `step` has just been evaluated, with the best result of this attempt's saves. */
bool best_is_at(const Best *best, int64_t step);
/* Notes that the checkpoint that was resumed has been evaluated since. */
void best_note_resumed(Best *best, int64_t step);
/* Notes that `step` is being saved, and returns the `evaluations` of its checkpoint. */
json_t *best_note_saved(Best *best, int64_t step);
