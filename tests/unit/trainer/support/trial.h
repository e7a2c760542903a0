/* Runs the engine as its supervisor would: real inputs, a process for each rank, loopback between them. */
#pragma once

#include "syncset/spec/spec.h"
#include "trainer/loop/train.h"

#define MAX_TRIAL_RANKS 4

/* A job in a temporary folder of its own. Its attempts share their checkpoints. */
typedef struct {
    char *folder;
    json_t *train; /* `spec.train`, which may be edited between attempts */
    int64_t global_batch_size;
    int attempts;
} Trial;

/* `train` is JSON with single quotes. Paths start from the trial's folder. */
Trial *trial_new(int64_t global_batch_size, const char *train, ...) G_GNUC_PRINTF(2, 3);
void trial_free(Trial *trial);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Trial, trial_free)

/* Merges more such JSON into the spec. */
void trial_edit(Trial *trial, const char *edit, ...) G_GNUC_PRINTF(2, 3);
/* Sets `deepspeed.zero_optimization`. */
void trial_shard(Trial *trial, int stage, bool offload_optimizer, bool offload_param);
/* A folder of tests/fixtures, or of $SPIN_FIXTURES; for g_free. */
char *fixture_path(const char *name);
/* Returns a socket, bound but not listening, that keeps a port of loopback from others yet lets rank 0 take it. */
int reserve_port(int *port);

typedef enum {
    UPSET_NONE,
    UPSET_STOP,
    UPSET_HALT,
    UPSET_KILL,
} Upset;

typedef struct {
    int ranks;
    int threads; /* 0 for 1 */
    bool resume; /* from the latest checkpoint */
    /* Befalls `victim` at the moment when rank 0 logs step `upset_at`; with 0, before the ranks start. */
    Upset upset;
    int64_t upset_at;
    int victim;
    int rescuer;                      /* the others leave when they halt */
    const char *env[MAX_TRIAL_RANKS]; /* for each rank, NAME=VALUE ... or NULL */
    bool separate_memory; /* runs on separate_device.h; a rank that finishes adds {"type": "device", "bytes"} */
    bool on_gpu;          /* instead; $SPIN_TEST_GPU puts every attempt there. All ranks share the first GPU */
} Attempt;

#define RANK_KILLED (-1)

typedef struct {
    int ends[MAX_TRIAL_RANKS];               /* a RankEnd, or RANK_KILLED */
    json_t *reports[MAX_TRIAL_RANKS];        /* in order; a rank that fails adds {"type": "error", "code", "message"} */
    json_t *training, *evaluations, *epochs; /* rank 0's metric records */
    json_t *saved_steps;                     /* of the checkpoints that were whole, and are now committed */
} Outcome;

Outcome *trial_run(Trial *trial, Attempt attempt);
/* Likewise, and asserts that every rank ends so. */
Outcome *trial_run_to(Trial *trial, Attempt attempt, RankEnd end);
void outcome_free(Outcome *outcome);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outcome, outcome_free)

/* A rank's reports of one type, as a new array. */
json_t *outcome_reports(const Outcome *outcome, int rank, const char *type);
/* The exported weights of the latest checkpoint. */
GBytes *trial_weights(const Trial *trial);
/* The checksums of that checkpoint's files, which hold the moments too. */
json_t *trial_parts(const Trial *trial);

/* Adds a test GROUP/NAME for each element of an array of cases that have a `name`. */
#define ADD_CASES(group, cases, test)                                                   \
    for (size_t each = 0; each < G_N_ELEMENTS(cases); each++) {                         \
        g_autofree char *case_path = g_strconcat(group, "/", (cases)[each].name, NULL); \
        g_test_add_data_func(case_path, &(cases)[each], test);                          \
    }

/* Asserts that metric records are those of `expected` from `first` on, within a relative tolerance. */
void assert_same_records(const json_t *records, const json_t *expected, size_t first, double tolerance);
/* Asserts that the values of `key` in an array of objects, or without a key its elements, print as `expected`. */
void assert_column(const json_t *records, const char *key, const char *expected);
