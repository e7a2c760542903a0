#include "agent/host/pinning.h"

#include <fcntl.h>

#include "tests/unit/test_folder.h"

/* Two sockets of four cores, numbered as on Intel's machines: CPU N and CPU N + 8 are threads of one core. */
static GArray *two_sockets(void)
{
    cpu_set_t allowed = {0};

    for (int id = 0; id < 16; id++) {
        g_autofree char *cpu = g_strdup_printf("%s/sys/devices/system/cpu/cpu%d", test_folder(), id);
        g_autofree char *domain = g_strdup_printf("%s/node%d", cpu, id % 8 / 4);
        g_autofree char *folder = g_build_filename(cpu, "topology", NULL);
        g_autofree char *path = g_build_filename(folder, "thread_siblings_list", NULL);
        g_autofree char *siblings = g_strdup_printf("%d,%d\n", id % 8, id % 8 + 8);

        g_assert_true(make_folder(domain, NULL) && make_folder(folder, NULL));
        g_assert_true(g_file_set_contents(path, siblings, -1, NULL));
        CPU_SET(id, &allowed);
    }
    return topology_read(test_folder(), &allowed);
}

static void expect_near(const GArray *topology, cpu_set_t *taken, CpuRequest request, const char *expected)
{
    g_autoptr(GString) ids = g_string_new(NULL);
    cpu_set_t chosen;

    g_assert_true(cpus_choose(topology, taken, request, &chosen));
    for (int id = 0; id < CPU_SETSIZE; id++)
        if (CPU_ISSET(id, &chosen))
            g_string_append_printf(ids, "%s%d", ids->len ? " " : "", id);
    g_assert_cmpstr(ids->str, ==, expected);
    CPU_OR(taken, taken, &chosen);
}

static void expect(const GArray *topology, cpu_set_t *taken, int count, const char *expected)
{
    expect_near(topology, taken, (CpuRequest){count, -1}, expected);
}

static void test_cores_near_the_gpu_come_first(void)
{
    g_autoptr(GArray) topology = two_sockets();
    g_autofree char *card = g_build_filename(test_folder(), "sys/bus/pci/devices/0000:af:00.0", NULL);
    g_autofree char *path = g_build_filename(card, "numa_node", NULL);
    cpu_set_t taken = {0};

    g_assert_true(make_folder(card, NULL) && g_file_set_contents(path, "1\n", -1, NULL));
    g_assert_cmpint(pci_numa_node(test_folder(), 0, 0xaf, 0), ==, 1);
    g_assert_cmpint(pci_numa_node(test_folder(), 0, 0x3b, 0), ==, -1);
    expect_near(topology, &taken, (CpuRequest){4, 1}, "4 5 12 13");
    expect_near(topology, &taken, (CpuRequest){2, 0}, "0 8");
    expect_near(topology, &taken, (CpuRequest){6, 1}, "1 6 7 9 14 15");
    expect_near(topology, &taken, (CpuRequest){2, 1}, "2 10");
}

static void test_whole_cores_in_one_numa_node(void)
{
    g_autoptr(GArray) topology = two_sockets();
    cpu_set_t taken = {0};

    expect(topology, &taken, 3, "0 1 8");
    expect(topology, &taken, 2, "2 10");
    expect(topology, &taken, 4, "4 5 12 13");
    expect(topology, &taken, 1, "9");
    expect(topology, &taken, 5, "3 6 7 14 15");
    g_assert_false(cpus_choose(topology, &taken, (CpuRequest){2, -1}, &(cpu_set_t){0}));
}

static void test_random_comings_and_goings(void)
{
    g_autoptr(GArray) topology = two_sockets();
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    for (int trial = 0; trial < 2000; trial++) {
        int count = g_rand_int_range(random, 1, 12), room[2] = {0}, used[2] = {0};
        cpu_set_t taken = {0}, chosen;

        for (int id = 0; id < 16; id++) {
            if (g_rand_int_range(random, 0, 3) == 0)
                CPU_SET(id, &taken);
            else
                room[id % 8 / 4]++;
        }
        g_assert_cmpint(cpus_choose(topology, &taken, (CpuRequest){count, -1}, &chosen), ==,
                        count <= room[0] + room[1]);
        g_assert_cmpint(CPU_COUNT(&chosen), ==, MIN(count, room[0] + room[1]));
        for (int id = 0; id < 16; id++) {
            g_assert_false(CPU_ISSET(id, &chosen) && CPU_ISSET(id, &taken));
            used[id % 8 / 4] += CPU_ISSET(id, &chosen) != 0;
        }
        g_assert_cmpint(used[0] && used[1], ==, count > MAX(room[0], room[1]) && room[0] && room[1]);
    }
}

/* On CPUs that this machine is unlikely to have, so that no real agent takes part. */
static void test_agents_avoid_each_other_while_they_can(void)
{
    cpu_set_t allowed = {0}, none = {0}, first, second, third;
    g_auto(Fd) first_claim = -1, second_claim = -1, third_claim = -1;

    CPU_SET(1020, &allowed);
    CPU_SET(1021, &allowed);

    g_autoptr(GArray) topology = topology_read(test_folder(), &allowed);
    g_assert_true(cpus_claim(topology, &none, (CpuRequest){1, -1}, &first, &first_claim));
    g_assert_true(cpus_claim(topology, &none, (CpuRequest){1, -1}, &second, &second_claim));
    g_assert_false(CPU_EQUAL(&first, &second));
    g_assert_true(cpus_claim(topology, &none, (CpuRequest){1, -1}, &third, &third_claim));
    fd_close(&second_claim);
    g_assert_true(cpus_claim(topology, &none, (CpuRequest){1, -1}, &third, &third_claim));
    g_assert_true(CPU_EQUAL(&third, &second));
}

/* Some programs lock their output or log, wherever that leads. */
static void test_a_claim_leaves_dev_null_free(void)
{
    cpu_set_t allowed = {0}, none = {0}, chosen;
    g_auto(Fd) claim = -1, null = open("/dev/null", O_WRONLY);
    struct flock lock = {.l_type = F_WRLCK, .l_start = 1022, .l_len = 1};

    CPU_SET(1022, &allowed);

    g_autoptr(GArray) topology = topology_read(test_folder(), &allowed);
    g_assert_true(cpus_claim(topology, &none, (CpuRequest){1, -1}, &chosen, &claim));
    g_assert_cmpint(fcntl(null, F_GETLK, &lock), ==, 0);
    g_assert_cmpint(lock.l_type, ==, F_UNLCK);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/pinning/whole-cores-in-one-numa-node", test_whole_cores_in_one_numa_node);
    g_test_add_func("/pinning/random-comings-and-goings", test_random_comings_and_goings);
    g_test_add_func("/pinning/agents-avoid-each-other", test_agents_avoid_each_other_while_they_can);
    g_test_add_func("/pinning/dev-null", test_a_claim_leaves_dev_null_free);
    g_test_add_func("/pinning/near-the-gpu", test_cores_near_the_gpu_come_first);
    return g_test_run();
}
