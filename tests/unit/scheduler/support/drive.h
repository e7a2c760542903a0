/* Drives a core by hand. Each call settles it, as the controller does after every event. */
#pragma once

#include "scheduler/queue/queue.h"
#include "syncset/run/plan.h"

/* The end of a spec, for the two kinds of job. */
#define COMMAND "command: [work]"
#define ENGINE "train: {model: {config: {}}, data: {train: text}}"

#define NO_FILES "'inputs': {}"

/* Each test gets a new one. */
extern Cluster *cluster;
/* While it is set, applying does not settle, as for the jobs of one `apply`. */
extern bool is_batching;

void add_test(const char *path, GTestFunc test);

/* Applies and connects a node with the default timeout of 30 s. Its label `rack` is the first letter of its name. */
Node *add_node(const char *name, int cpus, int memory_gib, int gpus);
/* `gangs` is the JSON array of its hello. */
void reconnect(const char *node, const char *gangs);
void disconnect(const char *node);
/* In small steps, while every connected node is heard from. */
void pass_ms(int64_t ms);

/* `spec` is YAML, without its braces. */
SyncSet *parse_job(const char *name, const char *spec);
/* Like `spinctl apply`, with what preparing `found`, as JSON members. Returns the summary, or the refusal. */
const char *try_apply(const char *name, const char *spec, const char *found, ApplyMode mode);
Job *apply(const char *name, const char *spec);
void set_goal(Job *job, Goal goal);

/* `more` is JSON members of the status, with ' for ". */
void report(Job *job, const char *node, GangState state, const char *more);
/* `more` is likewise of the rank's report. */
void report_rank(Job *job, int rank, const char *more);
void open_folder(Job *job);
/* From placed to Running. */
void start(Job *job);
/* Every rank that is left ends as it is told to, and the attempt closes. */
void wind_up(Job *job);
/* From placed to whatever follows a rank's exit with code 1. */
void fail_once(Job *job, int rank);

/* These strings last as long as the program. */
/* The node of each rank, as in "a1 a1 b1"; "" without a live attempt. */
const char *nodes_of(const Job *job);
const char *why_waiting(const Job *job);
/* The commands since the last call, as in "tell a1, close". */
const char *take_commands(void);

#define assert_phase(job, name) g_assert_cmpstr(phase_names[(job)->phase], ==, name)
#define assert_want(job, name) g_assert_cmpstr(desired_state_names[(job)->desired], ==, name)
