/* One job, from the status that the controller gives. The strings are for g_free. */
#pragma once

#include "cmd/cli/view/losses.h"
#include "scheduler/core/cluster.h"

static inline Phase status_phase(const json_t *status)
{
    return json_get_enum(status, "phase", phase_names);
}

static inline bool status_has_ended(const json_t *status)
{
    return status_phase(status) > PHASE_SUSPENDED;
}

Ink phase_ink(Phase phase);

/* One sentence, or more lines if the reason has them. */
char *status_sentence(const json_t *status);
/* Of a reason or a sentence, up to where it quotes a failed program's last lines. */
int bytes_before_output(const char *text);
/* "3m 20s" at the present pace, or NULL if that is not known yet. */
char *status_time_left(const json_t *status);
/* The part of a bar of `cells` that is done, or else the rest. */
char *status_bar(const json_t *status, int cells, bool done, const Screen *screen);
char *format_seconds(const json_t *object, const char *key);
char *format_memory(const json_t *object, const char *key);

void draw_sentence(const json_t *status, Page *page);
/* Step, loss, speed and time left; on a terminal, after a bar. */
void draw_figures(const json_t *status, Page *page);
/* For those who wait: the figures, each rank's node, and a small plot if there are `losses` and room for it. */
void draw_progress(const json_t *status, const Losses *losses, Page *page);
/* All that `status NAME` says. `losses` may be NULL. */
void draw_job(const json_t *status, const Losses *losses, Page *page);
