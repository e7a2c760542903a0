/* The table of cases on the GPU, in each precision that it has. */
#include "tests/unit/trainer/support/op_cases.h"
#include "trainer/device/loader/cuda_loader.h"

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;

    g_test_init(&argc, &argv, NULL);

    g_autoptr(Device) gpu = cuda_device_open(1, &error);
    g_assert_no_error(error);

    const Subject subjects[] = {{"CPU", gpu->host, TYPE_F32},
                                {gpu->name, gpu, TYPE_F32},
                                {gpu->name, gpu, TYPE_F16},
                                {gpu->name, gpu, TYPE_BF16}};
    add_op_cases("/ops", subjects, G_N_ELEMENTS(subjects) - gpu->lacks_bf16);
    return g_test_run();
}
