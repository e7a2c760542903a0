/* What a node says of its part in a live attempt: its ranks' progress, and how they ended. */
#include <string.h>

#include "scheduler/core/internal.h"

static void take_exit(Cluster *cluster, Job *job, int64_t index, const json_t *report)
{
    Rank *rank = job->ranks->pdata[index];
    int64_t code = json_get_int(report, "exit_code"), signal = json_get_int(report, "signal");
    const char *error = json_get_string(report, "error"), *tail = json_get_string(report, "tail");
    bool ordered = json_get_bool(report, "ordered");

    rank->exit_code = code;
    rank->finished = code == 0 && (job_is_engine(job) || !ordered);
    job_touch(cluster, job);
    if (rank->finished || ordered)
        return;
    /* Every rank saves and stops when any one gets a SIGTERM. */
    if (job_is_engine(job) && code == RANK_EXIT_STOPPED) {
        attempt_end(cluster, job, ENDING_MOVED, "a rank got SIGTERM from outside Spin");
        return;
    }

    g_autofree char *how = error    ? g_strconcat("failed: ", error, NULL)
                           : signal ? g_strdup_printf("was killed by SIG%s", sigabbrev_np((int)signal) ?: "RT")
                                    : g_strdup_printf("exited with code %" G_GINT64_FORMAT, code);
    bool show_tail = !error && tail && *tail;
    if (attempt_end(cluster, job,
                    job_is_engine(job) && code == RANK_EXIT_NOT_RETRYABLE ? ENDING_NOT_RETRYABLE : ENDING_FAILED,
                    "rank %" G_GINT64_FORMAT " on %s %s%s%s", index, rank->member->node, how,
                    show_tail ? "; its last output:\n" : "", show_tail ? tail : ""))
        job->culprit = index;
}

static void take_step(const Cluster *cluster, Job *job, int64_t step)
{
    if (step <= job->step)
        return;
    job->step = step;
    job->stepped_at_ms = cluster->now_ms;
    if (!job->paced_step) {
        job->paced_step = step;
        job->paced_at_ms = cluster->now_ms;
    }
    /* Until there are two reports to compare, the pace includes starting up. */
    job->step_us = step > job->paced_step
                       ? (cluster->now_ms - job->paced_at_ms) * 1000 / (step - job->paced_step)
                       : usage_current_ms(cluster, job) * 1000 / MAX(step - job->usage.kept_until_step, 1);
}

static void take_rank_report(Cluster *cluster, Job *job, const Member *member, const json_t *report)
{
    int64_t index = json_get_int(report, "rank");
    Rank *rank = index >= 0 && index < job->ranks->len ? job->ranks->pdata[index] : NULL;

    if (!rank || rank->member != member)
        return;
    if (json_object_get(report, "pid") && rank->pid == UNSET) {
        rank->pid = json_get_int(report, "pid");
        job_touch(cluster, job);
    }
    if (json_get_int(report, "beats") > rank->beats) {
        rank->beats = json_get_int(report, "beats");
        rank->collectives = json_get_int(report, "collectives");
        job->progress_at_ms = cluster->now_ms;
        take_step(cluster, job, json_get_int(report, "step"));
    }
    if (index == 0 && json_is_number(json_object_get(report, "loss"))) {
        job->loss = json_get_number(report, "loss");
        job->tokens_per_second = json_get_number(report, "tokens_per_second");
    }
    rank->cpu_ms = MAX(rank->cpu_ms, json_get_int(report, "cpu_ms"));
    job->usage.peak_memory_bytes = MAX(job->usage.peak_memory_bytes, json_get_int(report, "peak_memory_bytes"));
    rank->frozen = json_get_bool(report, "frozen");
    if (json_object_get(report, "exit_code") && rank->exit_code == UNSET)
        take_exit(cluster, job, index, report);
    if (json_object_get(report, "halted") && !rank->halted) {
        rank->halted = true;
        rank->halted_step = json_get_int(report, "halted");
        /* Once the kill is ordered, it is why peers go. */
        if (job->desired < DESIRED_KILL)
            attempt_end(cluster, job, ENDING_BROKEN, "rank %" G_GINT64_FORMAT " on %s lost the connection to its peers",
                        index, member->node);
    }
}

void attempt_take_status(Cluster *cluster, Job *job, Member *member, const json_t *status)
{
    int state = json_get_enum(status, "state", gang_state_names);
    const char *error = json_get_string(status, "error");
    const json_t *reports = json_object_get(status, "ranks");

    if (state < (int)member->state)
        return;
    if (state == GANG_MISSING) {
        attempt_lose_member(cluster, job, member, "no longer has the gang");
        return;
    }
    if (json_get_bool(status, "interrupted") && member->state < GANG_ENDED)
        attempt_end(cluster, job, ENDING_LOST, "node %s was rebooted, or its agent killed", member->node);
    if (error && attempt_end(cluster, job, ENDING_FAILED, "node %s: %s", member->node, error)) {
        for (guint i = job->ranks->len; i-- > 0;)
            if (((Rank *)job->ranks->pdata[i])->member == member)
                job->culprit = i;
    }
    for (size_t i = 0; i < json_array_size(reports); i++)
        take_rank_report(cluster, job, member, json_array_get(reports, i));
    if (member == job->members->pdata[0] && member->state == GANG_PREPARING && state == GANG_READY)
        job->master_port = json_get_int(status, "port");
    if (state != (int)member->state)
        job_touch(cluster, job);
    member->state = state;
}
