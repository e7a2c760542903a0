/* A GPU as a device: the module's entry point, and the GPU's memory. */
#include "trainer/device/cuda/cuda_device.h"

#include "trainer/device/cuda/nccl.h"
#include "trainer/device/cuda/streams.h"

/* Compute capabilities, times ten. */
#define OLDEST_GPU 75
#define FIRST_WITH_BF16 80

static void fail_for_memory(const Cuda *cuda, size_t bytes, GError **error)
{
    size_t free_bytes = 0, total_bytes = 0;

    cudaMemGetInfo(&free_bytes, &total_bytes);

    g_autofree char *wanted = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
    g_autofree char *left = g_format_size_full(free_bytes, G_FORMAT_SIZE_IEC_UNITS);
    g_autofree char *total = g_format_size_full(total_bytes, G_FORMAT_SIZE_IEC_UNITS);
    fail(error, SPIN_ERROR_INPUT,
         "the GPU (%s) has too little memory: another %s is needed, and %s of its %s are free; lower "
         "per_device_train_batch_size and raise gradient_accumulation_steps, set gradient_checkpointing, or use a "
         "higher ZeRO stage or offload (`spinctl plan` shows what each needs)",
         cuda->name, wanted, left, total);
}

static void *allocate_raw(const Cuda *cuda, size_t bytes, GError **error)
{
    void *memory = NULL;
    cudaError_t status = cudaMalloc(&memory, MAX(bytes, 1));

    if (status != cudaErrorMemoryAllocation)
        return cuda_expect(status, error) ? memory : NULL;
    cudaGetLastError();
    fail_for_memory(cuda, bytes, error);
    return NULL;
}

static void *allocate(Device *device, size_t bytes, GError **error)
{
    Cuda *cuda = (Cuda *)device;
    void *memory = allocate_raw(cuda, bytes, error);

    /* Another stream may be the first to use it, so the zeros must be there by then. */
    if (memory &&
        !cuda_expect(cudaMemsetAsync(memory, 0, bytes, cuda->stream) ?: cudaStreamSynchronize(cuda->stream), error))
        g_clear_pointer(&memory, cudaFree);
    return memory;
}

static void release(Device *device, void *memory, size_t bytes)
{
    cuda_succeeded((Cuda *)device, cudaDeviceSynchronize());
    cuda_succeeded((Cuda *)device, cudaFree(memory));
}

static void zero(Device *device, void *memory, size_t bytes)
{
    Cuda *cuda = (Cuda *)device;

    if (bytes > 0)
        cuda_succeeded(cuda, cudaMemsetAsync(memory, 0, bytes, cuda->stream));
}

static bool check(Device *device, GError **error)
{
    Cuda *cuda = (Cuda *)device;

    cuda_succeeded(cuda, cudaStreamSynchronize(cuda->stream));
    if (cuda->failure)
        g_propagate_error(error, g_error_copy(cuda->failure));
    return !cuda->failure && cuda_streams_check(device->streams, error);
}

static void close_gpu(Device *device)
{
    Cuda *cuda = (Cuda *)device;

    release(device, cuda->scratch, CUDA_SCRATCH_BYTES);
    g_clear_pointer(&cuda->matmuls, cuda_matmuls_free);
    g_clear_pointer(&device->streams, cuda_streams_free);
    g_clear_pointer(&cuda->stream, cudaStreamDestroy);
    g_clear_pointer(&device->host, device_close);
    g_clear_error(&cuda->failure);
    g_free(device->identity);
    g_free(cuda);
}

static bool has_machine_code(int capability)
{
    return capability < 110 || capability / 10 == 12;
}

/* A driver runs the machine code of every toolkit of its major version, but compiles no PTX newer than itself. */
static bool check_driver(int capability, GError **error)
{
    int version = 0, needed = has_machine_code(capability) ? CUDART_VERSION / 1000 * 1000 : CUDART_VERSION;

    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0)
        return fail(error, SPIN_ERROR_INPUT, "this node has no NVIDIA driver; install one for CUDA %d" OR_USE_CPUS,
                    needed / 1000);
    if (version < needed)
        return fail(error, SPIN_ERROR_INPUT,
                    "this node's NVIDIA driver is for CUDA %d.%d, and Spin needs CUDA %d.%d; update the driver, or on "
                    "a data-center GPU put the folder of NVIDIA's cuda-compat in LD_LIBRARY_PATH under env" OR_USE_CPUS,
                    version / 1000, version % 1000 / 10, needed / 1000, needed % 1000 / 10);
    return true;
}

static int capability_of(const struct cudaDeviceProp *gpu)
{
    return gpu->major * 10 + gpu->minor;
}

static bool find_gpu(int *number, struct cudaDeviceProp *gpu, GError **error)
{
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);

    if (count == 1)
        *number = 0;
    if (count > 1 && *number >= count)
        return fail(error, SPIN_ERROR_INPUT,
                    "this is the node's rank %d, but only %d GPUs are visible; start fewer ranks on a node", *number,
                    count);
    status = status ?: cudaGetDeviceProperties(gpu, *number);
    if (status != cudaSuccess)
        return fail(error, SPIN_ERROR_INPUT,
                    "cannot use a GPU: %s; check nvidia-smi and CUDA_VISIBLE_DEVICES on this node" OR_USE_CPUS,
                    cudaGetErrorString(status));
    if (capability_of(gpu) < OLDEST_GPU)
        return fail(error, SPIN_ERROR_INPUT,
                    "the GPU (%s) has compute capability %d.%d, and Spin needs %d.%d or later; choose another with "
                    "node_selector" OR_USE_CPUS,
                    gpu->name, gpu->major, gpu->minor, OLDEST_GPU / 10, OLDEST_GPU % 10);
    return true;
}

/* This makes the process's context on the GPU. */
static bool start_stream(Cuda *cuda, int number, GError **error)
{
    cudaError_t status = cudaSetDevice(number) ?: cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking);

    return status == cudaSuccess ||
           fail(error, SPIN_ERROR_SYSTEM, "cannot start on the GPU (%s): %s; nvidia-smi shows what else holds it",
                cuda->name, cudaGetErrorString(status));
}

static bool start(Cuda *cuda, int number, GError **error)
{
    if (!start_stream(cuda, number, error))
        return false;
    cuda->device.streams = cuda_streams_new(cuda->stream, error);
    if (!cuda->device.streams)
        return false;
    cuda->scratch = allocate_raw(cuda, CUDA_SCRATCH_BYTES, error);
    if (!cuda->scratch)
        return false;
    cuda->matmuls = cuda_matmuls_new(error);
    return cuda->matmuls != NULL;
}

static char *identify(const struct cudaDeviceProp *gpu)
{
    g_autofree char *uuid = g_base64_encode((const guchar *)gpu->uuid.bytes, sizeof gpu->uuid.bytes);
    int driver = 0;

    cudaDriverGetVersion(&driver);
    return g_strdup_printf("%s %s, CUDA %d, cuBLAS %zu", gpu->name, uuid, driver, cuda_matmuls_version());
}

static Device *open_gpu(Device *host, int number, GError **error)
{
    struct cudaDeviceProp gpu = {0};

    if (!check_driver(OLDEST_GPU, error) || !find_gpu(&number, &gpu, error) ||
        !check_driver(capability_of(&gpu), error))
        return NULL;

    Cuda *cuda = g_new0(Cuda, 1);
    cuda->device = (Device){.kernels = &cuda_kernels,
                            .name = cuda->name,
                            .identity = identify(&gpu),
                            .lacks_bf16 = capability_of(&gpu) < FIRST_WITH_BF16,
                            .plans_shapes = {true, true, true},
                            .allocate = allocate,
                            .release = release,
                            .zero = zero,
                            .upload = cuda_upload,
                            .download = cuda_download,
                            .check = check,
                            .profile = cuda_profile,
                            .close = close_gpu};
    cuda->shared_bytes = (int)gpu.sharedMemPerBlockOptin;
    g_snprintf(cuda->name, sizeof cuda->name, "%s at %08X:%02X:%02X.0", gpu.name, gpu.pciDomainID, gpu.pciBusID,
               gpu.pciDeviceID);
    if (!start(cuda, number, error)) {
        close_gpu(&cuda->device);
        return NULL;
    }
    cuda->device.host = host;
    return &cuda->device;
}

const CudaModule spin_cuda_module = {CUDA_MODULE_STAMP, open_gpu, cuda_open_communicator};
