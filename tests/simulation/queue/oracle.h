/* What the queue should do, worked out by brute force from the wishes and the machines, without the core's arithmetic.
 */
#pragma once

#include "tests/simulation/queue/test_cluster.h"

#define NEVER INT64_MAX

/* The live tasks that have ranks, or may have again before they queue. */
GPtrArray *oracle_holders(const TestCluster *test);
/* Whether the task's fewest ranks fit beside `holders`. With NULL for the task, whether those fit themselves. */
bool oracle_fits(const TestCluster *test, const Task *task, const GPtrArray *holders);
/* When its time limit and grace period are over, or NEVER. */
int64_t oracle_gone_by_ms(const TestCluster *test, const Task *task);
/* When, by their time limits, enough of `holders` are sure to be gone; or NEVER. */
int64_t oracle_start_ms(const TestCluster *test, const Task *task, const GPtrArray *holders);
/* What stopping it wastes, in core seconds. */
int64_t oracle_cost(const Task *task);
