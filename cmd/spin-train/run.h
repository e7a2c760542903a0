/* What every rank of `spin-agent train` knows before it meets the others. */
#pragma once

#include "cmd/spin-train/launcher.h"
#include "cmd/spin-train/spec_file.h"
#include "syncset/run/judge.h"

typedef struct {
    Launcher launcher;
    SpecFile file;
    ApplyMode mode;
    int64_t rendezvous_timeout_ms;
} Run;

/* Prints `error` unless it is NULL. It does not wait for the engine's threads, which may be blocked on a peer. */
G_NORETURN void run_exit(const Run *run, int exit_code, const char *error);
