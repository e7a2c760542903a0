/* The whole cluster in one answer of bounded size, for the dashboard. */
#pragma once

#include "scheduler/core/cluster.h"

/*
 * "phases" counts the jobs, and "totals" sums the nodes. "live", "queue", "ended" and "nodes" are each a page of a
 * list: its "items", their "offset", the page's "size" and the list's "total". The request may give an offset under
 * each list's name, and text to "find" in names, phases and labels (as KEY=VALUE).
 */
json_t *describe_overview(const Cluster *cluster, const json_t *request);
