#include "agent/host/inventory.h"

#include "syncset/base/files.h"
#include "tests/unit/test_folder.h"

#define GIB (INT64_C(1) << 30)
#define V2_MOUNT "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static void put(const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(test_folder(), name, NULL);
    g_autofree char *folder = g_path_get_dirname(path);

    g_assert_true(make_folder(folder, NULL) && g_file_set_contents(path, text, -1, NULL));
}

static void expect(int64_t millicpus, int64_t memory_bytes)
{
    Allowance allowance = cgroup_allowance(test_folder());

    g_assert_cmpint(allowance.millicpus, ==, millicpus);
    g_assert_cmpint(allowance.memory_bytes, ==, memory_bytes);
}

static void test_no_limits(void)
{
    expect(INT64_MAX, INT64_MAX);
    put("proc/self/cgroup", "0::/user.slice\n");
    put("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    put("sys/fs/cgroup/user.slice/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/user.slice/memory.max", "max\n");
    expect(INT64_MAX, INT64_MAX);
}

static void test_the_least_of_nested_limits(void)
{
    put("proc/self/cgroup", "0::/a/b:c/d\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/a/cpu.max", "125000 50000\n");
    put("sys/fs/cgroup/a/memory.max", "8589934592\n");
    put("sys/fs/cgroup/a/b:c/d/cpu.max", "400000 100000\n");
    put("sys/fs/cgroup/a/b:c/memory.max", "4294967296\n");
    put("sys/fs/cgroup/a/other/memory.max", "1024\n");
    expect(2500, 4 * GIB);
    put("sys/fs/cgroup/a/b:c/d/memory.high", "2147483648\n");
    expect(2500, 2 * GIB);
}

static void test_the_top_of_a_cgroup_namespace(void)
{
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/cpu.max", "50000 100000\n");
    put("sys/fs/cgroup/memory.max", "1073741824\n");
    expect(500, GIB);
}

static void test_version_1(void)
{
    put("proc/self/cgroup", "5:cpuset:/\n4:memory:/slurm/job 7\n2:cpu,cpuacct:/batch\n1:name=systemd:/\n0::/\n");
    put("proc/self/mountinfo", "31 25 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                               "32 25 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
                               "33 25 0:29 / /cg/the\\040memory rw - cgroup cgroup rw,memory\n");
    put("cg/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("cg/cpu,cpuacct/batch/cpu.cfs_quota_us", "300000\n");
    put("cg/cpu,cpuacct/batch/cpu.cfs_period_us", "100000\n");
    put("cg/the memory/slurm/memory.limit_in_bytes", "3221225472\n");
    put("cg/the memory/slurm/job 7/memory.limit_in_bytes", "9223372036854771712\n");
    expect(3000, 3 * GIB);
}

static void test_a_container_with_only_its_part_mounted(void)
{
    put("proc/self/cgroup", "4:memory:/docker/abc/inner\n");
    put("proc/self/mountinfo", "33 25 0:29 /docker/abc /cg/memory ro - cgroup cgroup rw,memory\n"
                               "34 25 0:29 /docker/ab /cg/other ro - cgroup cgroup rw,memory\n");
    put("cg/other/memory.limit_in_bytes", "1024\n");
    put("cg/memory/memory.limit_in_bytes", "2147483648\n");
    expect(INT64_MAX, 2 * GIB);
    put("cg/memory/inner/memory.limit_in_bytes", "1073741824\n");
    expect(INT64_MAX, GIB);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/inventory/no-limits", test_no_limits);
    g_test_add_func("/inventory/least-of-nested-limits", test_the_least_of_nested_limits);
    g_test_add_func("/inventory/top-of-a-cgroup-namespace", test_the_top_of_a_cgroup_namespace);
    g_test_add_func("/inventory/version-1", test_version_1);
    g_test_add_func("/inventory/container-with-only-its-part-mounted", test_a_container_with_only_its_part_mounted);
    return g_test_run();
}
