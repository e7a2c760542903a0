#include "tests/unit/scheduler/support/drive.h"

static Resources booked(const Job *job, int rank)
{
    return ((Rank *)job->ranks->pdata[rank])->booked;
}

static void stop(Job *job)
{
    set_goal(job, GOAL_CANCEL);
    wind_up(job);
}

static void test_by_cpus(void)
{
    add_node("a1", 2, 8, 0);

    Job *first = apply("first", "ranks: 3, resources: {cpus: 0.5}, " COMMAND);
    Job *second = apply("second", "ranks: 2, resources: {cpus: 0.5}, " COMMAND);
    g_assert_cmpstr(nodes_of(first), ==, "a1 a1 a1");
    g_assert_cmpstr(nodes_of(second), ==, "");
    g_assert_cmpstr(why_waiting(second), ==,
                    "it needs 2 ranks of 0.5 CPUs, and there is room for 1; \"first\" is in the way");
    stop(first);
    g_assert_cmpstr(nodes_of(second), ==, "a1 a1");
}

static void test_by_memory(void)
{
    add_node("a1", 8, 4, 0);
    add_node("a2", 8, 7, 0);
    g_assert_cmpstr(nodes_of(apply("fits", "ranks: 3, resources: {memory: 3Gi}, " COMMAND)), ==, "a2 a2 a1");
    g_assert_cmpstr(nodes_of(apply("waits", "resources: {memory: 2Gi}, " COMMAND)), ==, "");
}

static void test_by_gpus(void)
{
    add_node("a1", 8, 8, 0);
    add_node("a2", 8, 8, 5);

    Job *pairs = apply("pairs", "ranks: 2, resources: {gpus: 2}, " COMMAND);
    Job *single = apply("single", "resources: {gpus: 1}, " COMMAND);
    Job *late = apply("late", "resources: {gpus: 1}, " COMMAND);
    g_assert_cmphex(booked(pairs, 0).gpus, ==, 0x03);
    g_assert_cmphex(booked(pairs, 1).gpus, ==, 0x0c);
    g_assert_cmphex(booked(single, 0).gpus, ==, 0x10);
    assert_phase(late, "Pending");
    stop(pairs);
    g_assert_cmphex(booked(late, 0).gpus, ==, 0x01);
}

static void add_cards(const char *name, const int *sizes_gib, int count)
{
    Node *node = add_node(name, 16, 64, count);

    for (int id = 0; id < count; id++)
        node->gpu_memory_bytes[id] = (int64_t)sizes_gib[id] << 30;
}

static void test_smallest_gpu_that_will_do(void)
{
    add_cards("a1", (int[]){80, 24, 48, 24}, 4);

    Job *medium = apply("medium", "resources: {gpus: 1, gpu_memory: 30Gi}, " COMMAND);
    Job *any = apply("any", "resources: {gpus: 1}, " COMMAND);
    Job *pair = apply("pair", "ranks: 2, resources: {gpus: 1, gpu_memory: 30Gi}, " COMMAND);
    Job *small = apply("small", "resources: {gpus: 1}, " COMMAND);
    Job *late = apply("late", "resources: {gpus: 1}, " COMMAND);
    g_assert_cmphex(booked(medium, 0).gpus, ==, 0x4);
    g_assert_cmphex(booked(any, 0).gpus, ==, 0x2);
    g_assert_cmphex(booked(small, 0).gpus, ==, 0x8);
    g_assert_cmpstr(why_waiting(late), ==, "it is behind \"pair\" in the queue");
    stop(medium);
    g_assert_cmphex(booked(pair, 0).gpus | booked(pair, 1).gpus, ==, 0x5);
}

static void test_estimate_against_gpus(void)
{
    static const char found[] =
        NO_FILES ", 'gang_sizes': [{'ranks': 1, 'gpu_memory_per_rank_bytes': 32212254720}], 'lighter': ["
                 "{'change': 'ZeRO stage 3', 'gpu_memory_per_rank_bytes': 27917287424},"
                 "{'change': 'a batch of 4', 'gpu_memory_per_rank_bytes': 21474836480}]";

    add_cards("a1", (int[]){16, 24}, 2);
    try_apply("job", "resources: {gpus: 1, cpus: 1}, " ENGINE, found, APPLY_PLAIN);
    g_assert_cmpstr(
        why_waiting(cluster_job(cluster, "job")), ==,
        "it needs 1 rank of 1 CPU, 1 GPU each, 30.0\u00a0GiB of GPU memory each (estimated), and the Ready nodes "
        "could hold 0; the largest GPU has 24.0\u00a0GiB; it would fit with a batch of 4");
    try_apply("job", "resources: {gpus: 1, cpus: 1, gpu_memory: 20Gi}, " ENGINE, found, APPLY_PLAIN);
    g_assert_cmphex(booked(cluster_job(cluster, "job"), 0).gpus, ==, 0x2);
    /* A card that does not tell its size is tried. */
    add_cards("a2", (int[]){0}, 1);
    g_assert_cmpstr(nodes_of(apply("huge", "resources: {gpus: 1, gpu_memory: 1Ti}, " COMMAND)), ==, "a2");
}

static void test_large_gpus_are_left_free(void)
{
    add_cards("a1", (int[]){80}, 1);
    add_cards("a2", (int[]){24, 24}, 2);
    g_assert_cmpstr(nodes_of(apply("any", "resources: {gpus: 1}, " COMMAND)), ==, "a2");
}

static void test_offloading_outgrows_a_stated_limit(void)
{
    static const char found[] =
        NO_FILES ", 'memory_per_rank_bytes': 1000000000, "
                 "'gang_sizes': [{'ranks': 1, 'gpu_memory_per_rank_bytes': 25769803777}], 'lighter': ["
                 "{'change': 'offloading', 'gpu_memory_per_rank_bytes': 1, 'memory_per_rank_bytes': 9000000000}]";

    add_cards("a1", (int[]){24}, 1);
    try_apply("job", "resources: {gpus: 1, cpus: 1, memory: 4Gi}, " ENGINE, found, APPLY_PLAIN);
    g_assert_true(g_str_has_suffix(why_waiting(cluster_job(cluster, "job")),
                                   "has a little less; it would fit with offloading, and a higher resources.memory"));
}

/* One rank needs 30 GiB, and each of three 20. */
static void test_larger_gang_on_smaller_gpus(void)
{
    static const char found[] = NO_FILES ", 'gang_sizes': [{'ranks': 1, 'gpu_memory_per_rank_bytes': 32212254720},"
                                         "{'ranks': 3, 'gpu_memory_per_rank_bytes': 21474836480}]";

    add_cards("a1", (int[]){24, 24, 80}, 3);

    Job *other = apply("other", "resources: {gpus: 1}, " COMMAND);
    try_apply("job", "ranks: {min: 1, max: 4}, resources: {gpus: 1, cpus: 1}, " ENGINE, found, APPLY_PLAIN);

    Job *job = cluster_job(cluster, "job");
    start(job);
    g_assert_cmpuint(job->ranks->len, ==, 1);
    g_assert_cmphex(booked(job, 0).gpus, ==, 0x4);
    assert_phase(job, "Running");
    stop(other);
    wind_up(job);
    g_assert_cmpuint(job->ranks->len, ==, 3);
}

static void test_more_sizes_than_are_counted(void)
{
    add_cards("a1", (int[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, 10);
    g_assert_cmphex(booked(apply("job", "resources: {gpus: 4, gpu_memory: 7Gi}, " COMMAND), 0).gpus, ==, 0x3c0);
}

static void test_fewest_nodes(void)
{
    add_node("a1", 2, 8, 0);
    add_node("a2", 8, 8, 0);
    add_node("a3", 4, 8, 0);

    Job *job = apply("tight", "ranks: 3, " COMMAND);
    g_assert_cmpstr(nodes_of(job), ==, "a3 a3 a3");
    stop(job);
    g_assert_cmpstr(nodes_of(apply("wide", "ranks: 10, " COMMAND)), ==, "a2 a2 a2 a2 a2 a2 a2 a2 a1 a1");
}

static void test_ranks_per_node_and_selector(void)
{
    add_node("a1", 4, 8, 0);
    add_node("b1", 4, 8, 0);
    add_node("b2", 4, 8, 0);
    g_assert_cmpstr(nodes_of(apply("spread", "ranks: 2, ranks_per_node: 1, node_selector: {rack: b}, " COMMAND)), ==,
                    "b1 b2");
    g_assert_cmpstr(nodes_of(apply("named", "node_selector: {name: a1}, " COMMAND)), ==, "a1");
    g_assert_cmpstr(why_waiting(apply("lost", "node_selector: {rack: c}, " COMMAND)), ==,
                    "no node has the labels of its node_selector");
}

static void test_whole_nodes(void)
{
    add_node("a1", 7, 8, 0);

    Job *job = apply("engine", "ranks: 2, " ENGINE);
    g_assert_cmpint(booked(job, 0).millicpus + booked(job, 1).millicpus, ==, 7000);
    g_assert_cmpint(job->threads, ==, 3);
    assert_phase(apply("other", "resources: {cpus: 0.1}, " COMMAND), "Pending");
}

static void test_cores_go_with_gpus(void)
{
    add_node("a1", 18, 8, 4);

    Job *job = apply("engine", "ranks: 3, resources: {gpus: 1}, " ENGINE);
    g_assert_cmpint(booked(job, 2).millicpus, ==, 4000);
    g_assert_cmpint(job->threads, ==, 4);
    g_assert_cmpstr(nodes_of(apply("beside", "resources: {gpus: 1}, " ENGINE)), ==, "a1");
    g_assert_cmpstr(nodes_of(apply("spare", "resources: {cpus: 2}, " COMMAND)), ==, "a1");
    assert_phase(apply("late", "resources: {gpus: 1}, " ENGINE), "Pending");
}

static void test_ranks_share_cores(void)
{
    add_node("a1", 1, 8, 0);
    add_node("a2", 16, 1, 0);
    g_assert_cmpstr(nodes_of(apply("engine", "ranks: 3, resources: {memory: 2Gi}, " ENGINE)), ==, "a1 a1 a1");
}

static void test_no_starvation(void)
{
    add_node("a1", 2, 8, 0);

    Job *small = apply("small", COMMAND), *large = apply("large", "ranks: 2, " COMMAND);
    Job *later = apply("later", COMMAND);
    g_assert_cmpstr(why_waiting(later), ==, "it is behind \"large\" in the queue");
    stop(small);
    g_assert_cmpstr(nodes_of(large), ==, "a1 a1");
    assert_phase(later, "Pending");
}

static void test_impossible_job_blocks_nothing(void)
{
    add_node("a1", 2, 8, 0);
    g_assert_cmpstr(why_waiting(apply("huge", "ranks: 3, " COMMAND)), ==,
                    "it needs 3 ranks of 1 CPU, and the Ready nodes could hold 2");
    g_assert_cmpstr(nodes_of(apply("small", COMMAND)), ==, "a1");
}

static void test_failing_node_is_avoided(void)
{
    add_node("a1", 1, 8, 0);
    add_node("a2", 1, 8, 0);

    Job *job = apply("job", "ranks: {min: 1, max: 2}, " COMMAND);
    fail_once(job, 0);
    g_assert_cmpstr(nodes_of(job), ==, "a1 a2");
    fail_once(job, 0);
    pass_ms(1000);
    g_assert_cmpstr(nodes_of(job), ==, "a2");
    start(job);
    pass_ms(9 * 60 * 1000);
    assert_phase(job, "Running");
    pass_ms(60 * 1000);
    g_assert_cmpstr(job->cause, ==, "growing from 1 to 2 ranks");
}

static void test_failing_node_is_better_than_none(void)
{
    add_node("a1", 1, 8, 0);

    Job *job = apply("job", COMMAND);
    fail_once(job, 0);
    fail_once(job, 0);
    pass_ms(1000);
    g_assert_cmpstr(nodes_of(job), ==, "a1");
}

static void test_elastic(void)
{
    add_node("a1", 2, 8, 0);
    add_node("a2", 2, 8, 0);

    Job *job = apply("job", "ranks: {min: 2, max: 4}, " ENGINE);
    start(job);
    g_assert_cmpstr(nodes_of(job), ==, "a1 a1 a2 a2");
    disconnect("a1");
    pass_ms(30000);
    wind_up(job);
    g_assert_cmpstr(nodes_of(job), ==, "a2 a2");
    start(job);
    reconnect("a1", "[]");
    assert_want(job, "stop");
    wind_up(job);
    g_assert_cmpstr(nodes_of(job), ==, "a1 a1 a2 a2");
    g_assert_cmpint(job->restarts, ==, 0);
    g_assert_cmpint(job->now.plan->global_batch_size, ==, 32);
}

static void test_drain_and_remove(void)
{
    Node *first = add_node("a1", 1, 8, 0), *second = add_node("a2", 1, 8, 0);
    Job *job = apply("job", ENGINE);

    start(job);
    core_drain_node(cluster, first, true);
    assert_want(job, "stop");
    wind_up(job);
    g_assert_cmpstr(nodes_of(job), ==, "a2");
    start(job);
    core_remove_node(cluster, second);
    queue_settle(cluster);
    wind_up(job);
    g_assert_false(core_node_is_vacated(cluster, second));
    report(job, "a2", GANG_MISSING, "");
    g_assert_true(core_node_is_vacated(cluster, second));
    core_forget_node(cluster, second);
    g_assert_cmpstr(why_waiting(job), ==,
                    "it needs 1 rank on whole nodes, and the Ready nodes could hold 0; a1 is draining");
    core_drain_node(cluster, first, false);
    queue_settle(cluster);
    g_assert_cmpstr(nodes_of(job), ==, "a1");
    g_assert_cmpint(job->restarts, ==, 0);
}

static void test_stale_ranks_go_first(void)
{
    add_node("a1", 1, 8, 0);

    Job *job = apply("job", COMMAND);
    start(job);
    disconnect("a1");
    pass_ms(30000);
    wind_up(job);
    try_apply("job", "command: [other]", NO_FILES, APPLY_FRESH);
    take_commands();
    reconnect("a1", "[{'job': 1, 'attempt': 1}]");
    g_assert_cmpstr(take_commands(), ==, "close, kill a1");
    g_assert_cmpstr(why_waiting(job), ==, "a node is ending the ranks of an earlier attempt");
    report(job, "a1", GANG_ENDED, "");
    g_assert_cmpstr(nodes_of(job), ==, "a1");
}

static void test_outdated_agent_takes_no_work(void)
{
    g_autoptr(GPtrArray) gangs = g_ptr_array_new();
    AgentHello hello = {PROTOCOL_VERSION, "0.3.0", .millicpus = 1000, .gangs = gangs};

    core_node_hello(cluster, add_node("a1", 1, 8, 0), &hello, NULL, NULL);

    Job *job = apply("job", COMMAND);
    g_assert_true(g_str_has_suffix(why_waiting(job), "a1 has an agent of another release"));
    reconnect("a1", "[]");
    assert_phase(job, "Starting");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/placement/by-cpus", test_by_cpus);
    add_test("/placement/by-memory", test_by_memory);
    add_test("/placement/by-gpus", test_by_gpus);
    add_test("/placement/smallest-gpu-that-will-do", test_smallest_gpu_that_will_do);
    add_test("/placement/estimate-against-gpus", test_estimate_against_gpus);
    add_test("/placement/large-gpus-are-left-free", test_large_gpus_are_left_free);
    add_test("/placement/offloading-outgrows-a-stated-limit", test_offloading_outgrows_a_stated_limit);
    add_test("/placement/larger-gang-on-smaller-gpus", test_larger_gang_on_smaller_gpus);
    add_test("/placement/more-sizes-than-are-counted", test_more_sizes_than_are_counted);
    add_test("/placement/fewest-nodes", test_fewest_nodes);
    add_test("/placement/ranks-per-node-and-selector", test_ranks_per_node_and_selector);
    add_test("/placement/cores-go-with-gpus", test_cores_go_with_gpus);
    add_test("/placement/whole-nodes", test_whole_nodes);
    add_test("/placement/ranks-share-cores", test_ranks_share_cores);
    add_test("/placement/no-starvation", test_no_starvation);
    add_test("/placement/impossible-job-blocks-nothing", test_impossible_job_blocks_nothing);
    add_test("/placement/failing-node-is-avoided", test_failing_node_is_avoided);
    add_test("/placement/failing-node-is-better-than-none", test_failing_node_is_better_than_none);
    add_test("/placement/elastic", test_elastic);
    add_test("/placement/drain-and-remove", test_drain_and_remove);
    add_test("/placement/stale-ranks-go-first", test_stale_ranks_go_first);
    add_test("/placement/outdated-agent-takes-no-work", test_outdated_agent_takes_no_work);
    return g_test_run();
}
