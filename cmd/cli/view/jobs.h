/* Many jobs at a glance. Each takes an array of JobStatus; on a page too short for all, those that run come first. */
#pragma once

#include "cmd/cli/view/job.h"

/* `now_s` is the Unix time. */
void draw_job_table(const GPtrArray *jobs, int64_t now_s, Page *page);
void draw_usage_table(const GPtrArray *jobs, Page *page);
/* This also shows each member's `eval_loss`. */
void draw_sweep_table(const GPtrArray *members, Page *page);
/* Draws a line such as "2 Running, 5 Pending, 1 Failed". */
void draw_tally(const GPtrArray *jobs, Page *page);
