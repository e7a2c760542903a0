#include "scheduler/core/internal.h"

/* Long enough for nodes that answer to do so, so that a gang is not crowded onto the first. */
enum {
    SETTLE_MS = 3000
};

void core_set_time(Cluster *cluster, int64_t now_ms)
{
    cluster->now_ms = now_ms;
}

static bool nodes_are_settling(const Cluster *cluster)
{
    FOR_EACH (Node, node, cluster->nodes)
        if (node->trying && !node->draining)
            return cluster->now_ms < cluster->settled_at_ms;
    return false;
}

/* A longer wait than any backoff means that the clock was set back. */
static bool backoff_is_over(const Cluster *cluster, const Job *job)
{
    return job->not_before_ms <= cluster->now_ms || job->not_before_ms - cluster->now_ms > LONGEST_BACKOFF_MS;
}

void core_settle(Cluster *cluster)
{
    nodes_check_silence(cluster);
    nodes_forgive(cluster);
    FOR_EACH (Job, job, cluster->active) {
        if (job->stage != STAGE_NONE) {
            attempt_advance(cluster, job);
        } else if (job->not_before_ms && backoff_is_over(cluster, job)) {
            job->not_before_ms = 0;
            job_touch(cluster, job);
            cluster->replan = true;
        }
    }
    if (cluster->replan && !nodes_are_settling(cluster)) {
        nodes_remove_leaving(cluster);
        place_jobs(cluster);
        cluster->replan = false;
    }
}

void core_discount_stall(Cluster *cluster, int64_t stall_ms)
{
    FOR_EACH (Node, node, cluster->nodes)
        node->heard_at_ms = MIN(node->heard_at_ms + stall_ms, cluster->now_ms);
    FOR_EACH (Job, job, cluster->active) {
        job->progress_at_ms = MIN(job->progress_at_ms + stall_ms, cluster->now_ms);
        job->deadline_ms += stall_ms;
    }
}

void core_wake(Cluster *cluster)
{
    cluster->settled_at_ms = cluster->now_ms + SETTLE_MS;
    cluster->replan = true;
    FOR_EACH (Node, node, cluster->nodes)
        node->heard_at_ms = cluster->now_ms;
    FOR_EACH (Job, job, cluster->active)
        if (job->stage != STAGE_NONE)
            attempt_wake(cluster, job);
}
