#include "syncset/api/overview.h"

/* clang-format off */
CODEC(overview_query_codec, OverviewQuery, MEMBERS(
    OPTIONAL(OverviewQuery, find),
    OPTIONAL(OverviewQuery, live),
    OPTIONAL(OverviewQuery, queue),
    OPTIONAL(OverviewQuery, ended),
    OPTIONAL(OverviewQuery, nodes)));

static CODEC(overview_job_codec, OverviewJob, MEMBERS(
    EMBEDDED(OverviewJob, status, &job_status_codec),
    REQUIRED(OverviewJob, nodes),
    REQUIRED(OverviewJob, since),
    OPTIONAL(OverviewJob, place)));

static CODEC(booked_codec, Booked, MEMBERS(
    REQUIRED(Booked, cpus),
    REQUIRED(Booked, memory_bytes),
    REQUIRED(Booked, gpus)));

static CODEC(node_job_codec, NodeJob, MEMBERS(
    REQUIRED(NodeJob, name),
    REQUIRED(NodeJob, id),
    REQUIRED(NodeJob, ranks),
    REQUIRED(NodeJob, booked, .of = &booked_codec)));

static CODEC(overview_node_codec, OverviewNode, MEMBERS(
    REQUIRED(OverviewNode, status, .of = &node_status_codec),
    REQUIRED(OverviewNode, jobs, .of = &node_job_codec),
    REQUIRED(OverviewNode, job_count),
    REQUIRED(OverviewNode, booked, .of = &booked_codec)));

#define PAGE_CODEC(name, item_codec)                     \
    CODEC(name, OverviewPage, MEMBERS(                   \
        REQUIRED(OverviewPage, items, .of = (item_codec)), \
        REQUIRED(OverviewPage, offset),                  \
        REQUIRED(OverviewPage, size),                    \
        REQUIRED(OverviewPage, total)))

static PAGE_CODEC(job_page_codec, &overview_job_codec);
static PAGE_CODEC(node_page_codec, &overview_node_codec);

static CODEC(cluster_totals_codec, ClusterTotals, MEMBERS(
    REQUIRED(ClusterTotals, nodes),
    REQUIRED(ClusterTotals, ready),
    REQUIRED(ClusterTotals, cpus),
    REQUIRED(ClusterTotals, booked_cpus),
    REQUIRED(ClusterTotals, gpus),
    REQUIRED(ClusterTotals, booked_gpus)));

CODEC(overview_codec, Overview, MEMBERS(
    REQUIRED(Overview, phases),
    REQUIRED(Overview, totals, .of = &cluster_totals_codec),
    REQUIRED(Overview, live, .of = &job_page_codec),
    REQUIRED(Overview, queue, .of = &job_page_codec),
    REQUIRED(Overview, ended, .of = &job_page_codec),
    REQUIRED(Overview, nodes, .of = &node_page_codec)));
/* clang-format on */
