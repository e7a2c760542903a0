#include "tests/unit/trainer/support/separate_device.h"

#include "trainer/device/cpu/cpu.h"
#include "trainer/device/pages.h"

/* Never touched as a whole. */
#define MEMORY_BYTES (64 << 20)

/* Kernels take their device for a CPU, so each side is a real one with some entries of its tables replaced. */
static struct {
    Device *device;
    Device plain;
    Kernels kernels;
    char *memory;
    size_t used;
} self;

static void assert_on(const Device *side, const void *address)
{
    bool is_on_device = (const char *)address >= self.memory && (const char *)address < self.memory + MEMORY_BYTES;

    g_assert_true(!address || is_on_device == (side == self.device));
}

static void assert_all_on(const Device *side, const void *const *addresses, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_on(side, addresses[i]);
}

#define CHECKED(name, Args, ...)                                 \
    static void checked_##name(Device *side, const Args *a)      \
    {                                                            \
        const void *addresses[] = {__VA_ARGS__};                 \
        assert_all_on(side, addresses, G_N_ELEMENTS(addresses)); \
        self.plain.kernels->name(side, a);                       \
    }

CHECKED(embed, EmbedArgs, a->table.data, a->vectors.data, a->ids)
CHECKED(matmul, MatmulArgs, a->a.data, a->b.data, a->c.data, a->bias)
CHECKED(layer_norm, NormArgs, a->weight, a->bias)
CHECKED(copy, CopyArgs, a->from.data, a->to.data)
CHECKED(fill_normal, FillNormalArgs, a->values)

static void checked_sum_squares(Device *side, const Floats *arrays, int count, double *sum)
{
    assert_on(side, sum);
    for (int i = 0; i < count; i++)
        assert_on(side, arrays[i].values);
    self.plain.kernels->sum_squares(side, arrays, count, sum);
}

static void checked_adamw(Device *side, const AdamwArgs *updates, int count)
{
    for (const AdamwArgs *a = updates; a < updates + count; a++) {
        const void *addresses[] = {a->weights,         a->exp_avg,           a->exp_avg_sq,
                                   a->gradients,       a->rounded.data,      a->avg_8bit.codes,
                                   a->avg_8bit.absmax, a->avg_sq_8bit.codes, a->avg_sq_8bit.absmax};

        assert_all_on(side, addresses, G_N_ELEMENTS(addresses));
    }
    self.plain.kernels->adamw(side, updates, count);
}

static void checked_zero(Device *side, void *memory, size_t bytes)
{
    assert_on(side, memory);
    self.plain.zero(side, memory, bytes);
}

static void checked_upload(Device *side, void *memory, const void *host, size_t bytes)
{
    assert_on(side, memory);
    assert_on(side->host, host);
    self.plain.upload(side, memory, host, bytes);
}

static void checked_download(Device *side, void *host, const void *memory, size_t bytes)
{
    assert_on(side, memory);
    assert_on(side->host, host);
    self.plain.download(side, host, memory, bytes);
}

static void *allocate(Device *device, size_t bytes, GError **error)
{
    void *memory = self.memory + self.used;

    self.used += round_up((int64_t)bytes, MATRIX_ALIGNMENT);
    g_assert_cmpuint(self.used, <, MEMORY_BYTES);
    return memory;
}

static void release(Device *device, void *memory, size_t bytes)
{
    assert_on(device, memory);
}

static void *allocate_pinned(Streams *streams, size_t bytes, GError **error)
{
    return g_malloc0(MAX(bytes, 1));
}

static void release_pinned(Streams *streams, void *memory)
{
    g_free(memory);
}

static void copy_at_once(Streams *streams, Stream stream, void *to, const void *from, size_t bytes)
{
    (stream == STREAM_IN ? checked_upload : checked_download)(self.device, to, from, bytes);
}

static Mark mark_nothing(Streams *streams, Stream stream)
{
    return (Mark){0};
}

static void follow_nothing(Streams *streams, Stream stream, Mark mark)
{
}

static bool is_reached(Streams *streams, Mark mark)
{
    return true;
}

static void await_nothing(Streams *streams, Mark mark)
{
}

/* tests/cuda has streams that put their work off. */
static Streams prompt_streams = {allocate_pinned, release_pinned, copy_at_once, mark_nothing,
                                 follow_nothing,  is_reached,     await_nothing};

static void close_both(Device *device)
{
    self.plain.close(device->host);
    self.plain.close(device);
    pages_unmap(self.memory, MEMORY_BYTES);
}

static Device *open_side(int threads)
{
    Device *side = cpu_device_open(threads, NULL);

    g_assert_nonnull(side);
    self.plain = *side;
    side->kernels = &self.kernels;
    side->zero = checked_zero;
    side->upload = checked_upload;
    side->download = checked_download;
    return side;
}

Device *separate_device_open(int threads, GError **error)
{
    self.memory = pages_map(MEMORY_BYTES, error);
    if (!self.memory)
        return NULL;
    self.used = 0;
    self.device = open_side(threads);
    self.device->host = open_side(threads);
    self.device->streams = &prompt_streams;
    self.device->allocate = allocate;
    self.device->release = release;
    self.device->close = close_both;

    self.kernels = *self.plain.kernels;
    self.kernels.embed = checked_embed;
    self.kernels.matmul = checked_matmul;
    self.kernels.layer_norm = checked_layer_norm;
    self.kernels.copy = checked_copy;
    self.kernels.fill_normal = checked_fill_normal;
    self.kernels.sum_squares = checked_sum_squares;
    self.kernels.adamw = checked_adamw;
    return self.device;
}

size_t separate_device_allocated_bytes(void)
{
    return self.used;
}
