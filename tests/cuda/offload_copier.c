#include "trainer/device/offload_copier.h"

#include "trainer/device/loader/cuda_loader.h"

#define RING_BYTES 4096

/* There and back, with a change of type each way, in rows that wrap the ring at every place. */
static void test_there_and_back(void)
{
    enum {
        COUNT = 20000
    };
    g_autoptr(GError) error = NULL;
    g_autoptr(Device) gpu = cuda_device_open(1, &error);

    g_assert_no_error(error);

    OffloadCopier *copier = offload_copier_new(gpu, RING_BYTES, NULL);
    float *values = gpu->streams->allocate_pinned(gpu->streams, COUNT * sizeof(float), NULL);
    uint16_t *halves = gpu->allocate(gpu, COUNT * sizeof(uint16_t), NULL);
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(i % 1999);
    for (int64_t at = 0, count; at < COUNT; at += count) {
        count = MIN(1 + random_bits(0, at) % 700, COUNT - at);

        DeviceRow here = device_row(gpu->host, values + at, TYPE_F32, count),
                  there = device_row(gpu, halves + at, TYPE_F16, count);
        offload_copy_async(copier, there, here);
        stream_follow(gpu->streams, STREAM_OUT, STREAM_IN);
        here.row.accumulate = true;
        offload_copy_async(copier, here, there);
    }
    offload_synchronize(copier);
    for (int i = 0; i < COUNT; i++)
        g_assert_cmpfloat(values[i], ==, 2 * (i % 1999));

    /* Without a change of type it goes straight from the host's memory, which is free again only after landing. */
    float arrived;
    offload_copy_async(copier, device_row(gpu, halves, TYPE_F32, 1), device_row(gpu->host, values + 1, TYPE_F32, 1));
    offload_synchronize(copier);
    values[1] = 0;
    gpu->download(gpu, &arrived, halves, sizeof arrived);
    g_assert_cmpfloat(arrived, ==, 2);
    offload_copier_free(copier);
    gpu->streams->release_pinned(gpu->streams, values);
    gpu->release(gpu, halves, COUNT * sizeof(uint16_t));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/offload-copier/there-and-back", test_there_and_back);
    return g_test_run();
}
