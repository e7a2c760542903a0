/* Choosing the CPUs that a rank has to itself. */
#pragma once

#include <sched.h>

#include "syncset/base/files.h"

typedef struct {
    int id;
    int core;   /* It is the lowest id among the threads of the physical core. */
    int domain; /* It is the NUMA node. */
} Cpu;

/* Returns a GArray of the Cpus in `allowed`. `root` is where /sys is found: "/" except in tests. */
GArray *topology_read(const char *root, const cpu_set_t *allowed);

/* Returns -1 if the machine does not say. */
int pci_numa_node(const char *root, unsigned domain, unsigned bus, unsigned device);

typedef struct {
    int count;
    int near; /* It is the NUMA node of the rank's GPU, or -1. */
} CpuRequest;

/*
 * Picks CPUs that are not `taken`, or returns false. The NUMA node that they should be near comes first. Otherwise they
 * are in the fullest one that has room, or else in as few as possible. They split no physical core needlessly.
 */
bool cpus_choose(const GArray *topology, const cpu_set_t *taken, CpuRequest request, cpu_set_t *chosen);

/*
 * Does the same, but if possible also avoids those of this machine's other agents. They avoid ours in turn for as long
 * as `claim`, which the caller closes, is open.
 */
bool cpus_claim(const GArray *topology, const cpu_set_t *taken, CpuRequest request, cpu_set_t *chosen, Fd *claim);
