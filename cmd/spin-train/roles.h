/*
 * With no controller, rank 0 does its work for one attempt, and the launcher does the restarting. Over a wire to each
 * other rank it sends `start` (the engine's settings), `beat`, and `end` (`exit_code`); they send their
 * engine's reports. No rank exits before `end`, since a launcher may then kill rank 0 in the middle of a commit.
 */
#pragma once

#include "cmd/spin-train/launcher.h"
#include "cmd/spin-train/spec_file.h"
#include "syncset/run/judge.h"

typedef struct {
    Launcher launcher;
    SpecFile file;
    ApplyMode mode;
    int64_t meeting_timeout_ms;
} Run;

G_NORETURN void lead(const Run *run);
G_NORETURN void follow(const Run *run);

/* Prints `error` unless it is NULL. Does not wait for the engine's threads, which may be blocked on a peer. */
G_NORETURN void leave(const Run *run, int exit_code, const char *error);

/* Waits are counted in ticks, so that the time for which a whole job was suspended is no hang. */
static inline guint tick_ms(const Run *run)
{
    return (guint)CLAMP(run->file.spec->restart.hang_timeout_ms / 8, 1, 1000);
}
