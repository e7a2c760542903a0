/* The self-test, as a rank runs it. */
#include "trainer/device/self_test.h"

#include "tests/unit/test_folder.h"
#include "trainer/device/loader/cuda_loader.h"

static void test_passes(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Device) gpu = cuda_device_open(1, &error);

    g_assert_no_error(error);
    self_test_run(gpu, test_folder(), &error);
    g_assert_no_error(error);
}

static void *refuse(Device *device, size_t bytes, GError **error)
{
    fail(error, SPIN_ERROR_INPUT, "out of memory");
    return NULL;
}

static void test_without_a_verdict(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Device) gpu = cuda_device_open(1, &error);
    g_assert_no_error(error);

    g_autofree char *name = g_compute_checksum_for_string(G_CHECKSUM_SHA1, gpu->identity, -1);
    g_autofree char *path = g_build_filename(test_folder(), name, NULL);
    gpu->allocate = refuse;
    for (int had_passed = 0; had_passed < 2; had_passed++) {
        g_assert_true(g_file_set_contents(path, had_passed ? "passed" : "it failed", -1, NULL));
        g_assert_cmpint(self_test_once(gpu, test_folder(), NULL), ==, had_passed);
        g_assert_false(self_test_run(gpu, test_folder(), NULL));
        g_assert_cmpint(g_file_test(path, G_FILE_TEST_EXISTS), ==, !had_passed);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/self-test/passes", test_passes);
    g_test_add_func("/self-test/without-a-verdict", test_without_a_verdict);
    return g_test_run();
}
