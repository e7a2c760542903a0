#include "trainer/loop/estimate.h"

#include "trainer/parallel/moments.h"
#include "trainer/parallel/zero_scheduler.h"

/* Libraries, oneDNN's generated code, and the buffers of matmuls and collectives. */
#define OVERHEAD_BYTES (128 << 20)
/* For the driver, cuBLAS and the kernels' scratch in each memory, and for NCCL. gpu-check tests those on the GPU. */
#define CUDA_HOST_BYTES (INT64_C(1024) << 20)
#define CUDA_GPU_BYTES (INT64_C(768) << 20)
#define NCCL_GPU_BYTES (INT64_C(512) << 20)

static bool may_save_before_the_end(const TrainArgs *args)
{
    if (!args->do_train || args->save_strategy == EVERY_NO)
        return false;
    if (args->max_steps == UNSET)
        return args->save_strategy == EVERY_STEPS || args->num_train_epochs > 1;
    return args->max_steps > (args->save_strategy == EVERY_STEPS ? args->save_steps : 1);
}

/* On the CPU, a thread copies one head's keys and values, and holds their gradients and 64 floats of scores a key. */
static int64_t attention_workspace_bytes(const Tape *tape, BatchExtent longest)
{
    return MAX(longest.rows, longest.answers) * (4 * tape->widest_head + 64) * (int64_t)sizeof(float);
}

MemoryEstimate estimate_rank_memory(const Objective *objective, Model *model, const TrainArgs *args, RowRoom room,
                                    int64_t global_batch_size, int world_size, bool on_gpu)
{
    room = batch_room_for_model(room, model);

    g_autoptr(Tape) tape = model_measure(model, objective->loss, args, batch_capacity(args, room), on_gpu);
    /* The last rank's shards are the largest, but for part of a block of 8-bit moments. */
    g_autoptr(Parameters) parameters =
        parameters_new(model, tape, sharding_choose(args, world_size - 1, world_size, !on_gpu));
    g_autoptr(ZeroScheduler) zero = zero_scheduler_new(parameters);

    if (!batch_is_accumulated(args, room, global_batch_size, world_size))
        tape_alias_buffers(tape, parameters->idle_ranges);

    int64_t snapshot_bytes = model_state_bytes(model, args->optim) / world_size;
    int64_t on_device = (int64_t)(parameters->on_device.bytes + zero_scheduler_room_bytes(zero) + tape->arena_bytes);
    int64_t pinned = (int64_t)(parameters->on_host.bytes + parameters_ring_bytes(parameters));
    int64_t for_peers =
        world_size > 1 ? NCCL_GPU_BYTES + zero_scheduler_inbox_elements(zero) * (int64_t)sizeof(float) : 0;
    /* What is on a GPU is copied even for the last save. */
    bool copies =
        may_save_before_the_end(args) || (on_gpu && args->do_train && !parameters->sharding.optimizer_on_host);
    int64_t on_host = OVERHEAD_BYTES + (copies ? snapshot_bytes : 0);

    return on_gpu
               ? (MemoryEstimate){on_host + pinned + CUDA_HOST_BYTES, on_device + CUDA_GPU_BYTES + for_peers}
               : (MemoryEstimate){on_host + on_device, .thread_bytes = attention_workspace_bytes(tape, room.longest)};
}
