/* Chooses the kernel for a matmul. The choice depends on its shape alone, so a run repeats. */
#include "trainer/device/cpu/kernels/kernels.h"

void FOR_ISA(matmul)(Device *device, const MatmulArgs *args)
{
    g_assert(args->a.type == args->b.type);
    (is_matvec(args) ? FOR_ISA(matvec) : FOR_ISA(packed_matmul))(device, args);
}
