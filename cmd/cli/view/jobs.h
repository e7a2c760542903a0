/* Many jobs at a glance. Each takes an array of statuses; on a page too short for all, those that run come first. */
#pragma once

#include "cmd/cli/view/job.h"

/* `now_s` is the Unix time. */
void draw_job_table(const json_t *jobs, int64_t now_s, Page *page);
void draw_usage_table(const json_t *jobs, Page *page);
/* The members also have their "eval_loss". */
void draw_sweep_table(const json_t *members, Page *page);
/* "2 Running, 5 Pending, 1 Failed" */
void draw_tally(const json_t *jobs, Page *page);
