/*
 * All that a rank holds, and its dealings with its peers and its supervisor. A lost peer and an order to halt are both
 * a SPIN_ERROR_UNREACHABLE, which unwinds to train_rank from wherever the rank waits.
 */
#pragma once

#include "trainer/loop/batcher.h"
#include "trainer/loop/best.h"
#include "trainer/loop/reports.h"
#include "trainer/loop/save.h"
#include "trainer/ops/pairs.h"
#include "trainer/parallel/zero_scheduler.h"

typedef struct {
    char *name;
    RowFile *rows;
    Checksum checksum;         /* of its file */
    EvaluationMetrics metrics; /* the latest */
} ValidationSet;

/* What the ranks all-reduce after each step, and after each batch of an evaluation. */
typedef struct {
    Score score;
    double gradient_squares;
    double stops;               /* ranks that have been ordered to stop */
    PreferenceScore preference; /* Only DPO has this, and the other tasks do not reduce it. */
} StepStats;

/* What the ranks all-reduce before each pass that answers samples. */
typedef struct {
    double passes, stops;
} SampleVotes;

typedef struct Samples Samples;
typedef struct LabelScores LabelScores;
typedef struct Reference Reference;

typedef struct {
    const RankSetup *setup;
    const TrainArgs *args;
    const Objective *objective;
    int64_t max_steps;
    int64_t profiled_step; /* or 0 */

    RowFile *train_rows; /* NULL without training, as is the sampler */
    Sampler *sampler;
    GArray *validation_sets; /* of ValidationSet, by name */
    GPtrArray *assets;

    Device *device;
    Collectives *collectives;
    Model *model;
    Parameters *parameters;
    Tape *tape;
    ZeroScheduler *zero;
    Batcher *batcher;
    Score *score;              /* on the device */
    StepStats stats;           /* It is not on a stack, since an abandoned collective may still write to it. */
    LabelScores *label_scores; /* Only a classifier's evaluation has them. */
    Samples *samples;          /* Only rank 0 has them. */
    SampleVotes sample_votes;
    Reference *reference; /* Only DPO has this and the next. */
    PreferenceLoss preference;

    TrainState state;     /* Like the parameters, it is always that of a finished step. */
    int64_t start_step;   /* This attempt began with that step, and need not save it. */
    bool stopping;        /* All ranks have agreed to stop. */
    Save *save;           /* The save in progress, or NULL. */
    bool may_be_saving;   /* Some rank may have one. */
    double waiting_ranks; /* These wait for disk space. Like `stats`, it is all-reduced. */
    Best best;
    Progress progress;
    GError *interruption; /* why the pass in hand is being skipped */
} Trainer;

/* Fills in a zeroed rank, from its inputs and its checkpoint. */
bool rank_open(Trainer *rank, const RankSetup *setup, GError **error);
/* Call it only after the rank has left its gang. */
void rank_close(Trainer *rank);

/* Notes that the rank got somewhere, and fails if it should not go on. */
bool rank_advance(Trainer *rank, GError **error);
bool rank_wait_for_peers(Trainer *rank, GError **error);
/* Saves the step that is finished. The rank must have no save in progress, unless this is a rescue. */
Save *rank_begin_save(Trainer *rank, SaveKind kind, GError **error);
/* Waits for this rank's save. With `or_disk`, it also returns once that waits for disk space. */
bool rank_wait_for_save(Trainer *rank, bool or_disk, GError **error);
/*
 * Waits for every rank's save. While one waits for disk space, all keep meeting and reporting, so that no collective
 * times out and the gang does not look hung.
 */
bool rank_wait_for_all_saves(Trainer *rank, GError **error);
/* On GPUs, fails unless an all-reduce of known numbers comes out right. */
bool rank_check_all_reduce(Trainer *rank, GError **error);

/*
 * Takes this rank's share of the rows through the model, at most `max_rows` at once, and adds to the score on the
 * device. Every rank makes as many passes as the one that needs the most.
 */
bool rank_run_rows(Trainer *rank, const RowFile *file, Selection rows, int64_t max_rows, Pass pass, GError **error);
/* Runs a pass that does not train, on the caller's tape. Without a batch, the rank only serves its peers. */
bool rank_run_inference(Trainer *rank, HeadFunction head, Tape *tape, const Batch *batch, Pass pass, GError **error);
/* Sums any number of values over the ranks. They must outlast the rank, in case the gang breaks meanwhile. */
bool rank_all_reduce(Trainer *rank, double *values, int count, GError **error);
/* All-reduces and clears the scores, with the ranks' terms of the gradient's norm, and learns whether to stop. */
bool rank_reduce_stats(Trainer *rank, double gradient_squares, StepStats *total, GError **error);

TrainPosition rank_position(const Trainer *rank);
