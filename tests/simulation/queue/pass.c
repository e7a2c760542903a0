/* A benchmark: how long the core takes to decide, with 1,000 nodes and 10,000 jobs that wait. */
#include <stdio.h>
#include <time.h>

#include "tests/simulation/queue/test_cluster.h"

enum {
    NODES = 1000,
    WAITING = 10000,
    RACKS = 25,
    PASSES = 100,
};

typedef struct {
    const char *name;
    Wish (*wish)(GRand *rand);
} Load;

static int between(GRand *rand, int least, int most)
{
    return g_rand_int_range(rand, least, most + 1);
}

static Wish alike(GRand *rand)
{
    return (Wish){1, .cpus = 8, .memory_gib = 32, .gpus = 1, .grace_s = 60, .work_s = between(rand, 1, 3000)};
}

static Wish varied(GRand *rand)
{
    Wish wish = {between(rand, 0, 19) ? between(rand, 1, 8) : between(rand, 16, 512), .grace_s = 60, .stop_s = 5};

    wish.ranks_per_node = between(rand, 0, 9) ? 0 : between(rand, 1, 4);
    wish.cpus = between(rand, 0, 19) ? between(rand, 1, 16) : 0;
    wish.memory_gib = between(rand, 1, 128);
    wish.gpus = between(rand, 0, 2);
    wish.rack = between(rand, 0, 4) ? 0 : between(rand, 1, RACKS);
    wish.node = between(rand, 0, 49) ? 0 : between(rand, 1, NODES);
    wish.work_s = between(rand, 1, 3000);
    return wish;
}

static Wish limited(GRand *rand)
{
    Wish wish = varied(rand);

    wish.limit_s = wish.work_s + between(rand, 0, 3000);
    return wish;
}

static Wish ranked(GRand *rand)
{
    Wish wish = between(rand, 0, 3) ? limited(rand) : varied(rand);

    wish.priority = between(rand, 0, 9);
    return wish;
}

static double settle_ms(TestCluster *test)
{
    struct timespec began, ended;

    test->cluster->replan = true;
    clock_gettime(CLOCK_MONOTONIC, &began);
    queue_settle(test->cluster);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    changes_free(cluster_take_changes(test->cluster));
    return (double)(ended.tv_sec - began.tv_sec) * 1e3 + (double)(ended.tv_nsec - began.tv_nsec) / 1e6;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* From an empty cluster until it is full, and then as jobs end; the queue is topped up before every pass. */
static void measure(const Load *load)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    g_auto(TestCluster) test = test_cluster_new();
    double times[PASSES];

    for (int i = 0; i < NODES; i++)
        test_cluster_add_machine(&test, (Machine){32 << i % 2, 256 << i % 3, i % 5 ? 8 : 0, 1 + i * RACKS / NODES});
    for (int pass = 0; pass < PASSES; pass++) {
        while (test.cluster->queue->len < WAITING)
            test_cluster_submit(&test, load->wish(rand));
        times[pass] = settle_ms(&test);
        test_cluster_report(&test);
        test_cluster_pass_a_second(&test);
    }
    qsort(times, PASSES, sizeof *times, ascending);
    printf("%-46s %4u running: median %4.1f ms, longest %4.1f ms (goal: 50)\n", load->name, test.cluster->live->len,
           times[PASSES / 2], times[PASSES - 1]);
}

int main(void)
{
    static const Load loads[] = {{"Jobs alike", alike},
                                 {"Gangs of 1 to 512 ranks, with selectors", varied},
                                 {"The same with time limits", limited},
                                 {"The same with ten priorities, 3 in 4 limited", ranked}};

    for (size_t i = 0; i < G_N_ELEMENTS(loads); i++)
        measure(&loads[i]);
    return 0;
}
