#include "trainer/device/self_test.h"

#include <stdio.h>

#include "syncset/base/files.h"
#include "trainer/device/self_test_cases.h"

#define PASSED "passed"

/* For 16 bits, a few roundings. A fault in a kernel's logic also shows in fp32, where little is allowed. */
static const double tolerances[N_NUMBER_TYPES] = {[TYPE_F32] = 1e-4, [TYPE_BF16] = 2e-2, [TYPE_F16] = 2.5e-3};

static bool run_case(Device *gpu, const SelfTestCase *c, NumberType type, GError **error)
{
    const double loosest[N_NUMBER_TYPES] = {tolerances[type], tolerances[type], tolerances[type]};

    if (compare_with_host(gpu, c->run, type, c->rounds_inside ? loosest : tolerances, error))
        return true;
    g_prefix_error(error, "the GPU (%s) failed the self-test of %s in %s: ", gpu->name, c->kernel, type_name(type));
    return false;
}

static bool run_cases(Device *gpu, GError **error)
{
    for (size_t i = 0; i < N_SELF_TEST_CASES; i++)
        for (NumberType type = 0; type < N_NUMBER_TYPES; type++)
            if ((type != TYPE_BF16 || !gpu->lacks_bf16) && !run_case(gpu, &self_test_cases[i], type, error))
                return false;
    return true;
}

static char *verdict_path(const Device *gpu, const char *folder)
{
    g_autofree char *name = g_compute_checksum_for_string(G_CHECKSUM_SHA1, gpu->identity, -1);

    return g_build_filename(folder, name, NULL);
}

static bool obey(const char *verdict, const char *path, GError **error)
{
    return g_str_equal(verdict, PASSED) ||
           fail(error, SPIN_ERROR_INPUT,
                "%s. Another GPU, driver or cuBLAS may pass, and a Node's gpu_ids can leave this one out. To test it "
                "again, run `spinctl node check`, or delete %s",
                verdict, path);
}

bool self_test_run(Device *gpu, const char *folder, GError **error)
{
    g_autofree char *path = verdict_path(gpu, folder), *earlier = NULL;
    g_autoptr(GError) fault = NULL;

    /* A test that crashes or hangs must leave no pass behind, and must not clear a failure. */
    if (g_file_get_contents(path, &earlier, NULL, NULL) && g_str_equal(earlier, PASSED))
        remove(path);
    /* Too little memory is no verdict either: it may not happen again. */
    if (!run_cases(gpu, &fault) && fault->code != SPIN_ERROR_DAMAGED) {
        g_propagate_error(error, g_steal_pointer(&fault));
        return false;
    }

    /* A folder that cannot be written only costs the next rank the same few seconds. */
    const char *verdict = fault ? fault->message : PASSED;
    if (!make_folder(folder, NULL) || !g_file_set_contents(path, verdict, -1, NULL))
        remove(path);
    return obey(verdict, path, error);
}

bool self_test_once(Device *gpu, const char *folder, GError **error)
{
    g_autofree char *path = verdict_path(gpu, folder), *verdict = NULL;

    if (g_file_get_contents(path, &verdict, NULL, NULL) && *verdict)
        return obey(verdict, path, error);
    printf("testing the kernels on %s, which is new to this build of Spin\n", gpu->name);
    fflush(stdout);
    return self_test_run(gpu, folder, error);
}
