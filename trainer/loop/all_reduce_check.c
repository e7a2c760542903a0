/* The self-test sees one GPU. This tries what joins several: NCCL, its network, and the kernel that adds them. */
#include "trainer/loop/rank.h"

enum {
    COUNT = 1027
};

/* Small integers, whose sums are exact in any order. */
static float term_of(int rank, int index)
{
    return (float)((rank + 1) * (index + 1) % 251);
}

bool rank_check_all_reduce(Trainer *rank, GError **error)
{
    Device *device = rank->device;
    float values[COUNT];

    if (!rank->collectives->is_on_stream)
        return true;

    float *on_device = device->allocate(device, sizeof values, error);
    if (!on_device)
        return false;
    for (int i = 0; i < COUNT; i++)
        values[i] = term_of(rank->setup->rank, i);
    device->upload(device, on_device, values, sizeof values);
    rank->collectives->all_reduce(rank->collectives, on_device, COUNT);
    if (!rank_wait_for_peers(rank, error))
        return false;
    device->download(device, values, on_device, sizeof values);
    device->release(device, on_device, sizeof values);
    if (!device->check(device, error))
        return false;
    for (int i = 0; i < COUNT; i++) {
        float sum = 0;

        for (int peer = 0; peer < rank->setup->world_size; peer++)
            sum += term_of(peer, i);
        if (values[i] != sum)
            return fail(error, SPIN_ERROR_INPUT,
                        "the GPUs failed the self-test of the sum across ranks: it gave %g instead of %g. Try another "
                        "NCCL, or NCCL_P2P_DISABLE: \"1\" under env",
                        values[i], sum);
    }
    return true;
}
