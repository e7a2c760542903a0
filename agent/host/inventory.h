/* The cores and memory that this process may use. */
#pragma once

#include <sched.h>
#include <stdint.h>

typedef struct {
    int64_t millicpus, memory_bytes;
} Allowance;

/*
 * Returns the least that this process's cgroups, of either version, or any above them allow, or INT64_MAX where none
 * sets a limit. `root` is where /proc and the cgroups' mounts are found: "/" except in tests.
 */
Allowance cgroup_allowance(const char *root);
cpu_set_t allowed_cpus(void);
/* Returns what the machine has, within this process's cgroups and affinity. */
Allowance node_allowance(void);
