#include "trainer/device/cpu/onednn.h"

#include <dlfcn.h>
#include <dnnl.h>
#include <dnnl_debug.h>

#include "syncset/protocol/onednn_names.h"

/* clang-format off */
#if DNNL_VERSION_MAJOR >= 3
#define VERSION_FUNCTIONS(F) \
    F(matmul_primitive_desc_create) F(memory_desc_create_with_strides) F(memory_desc_destroy)
#else
#define VERSION_FUNCTIONS(F) \
    F(matmul_desc_init) F(memory_desc_init_by_strides) F(primitive_desc_create)
#endif
#define FUNCTIONS(F) VERSION_FUNCTIONS(F) \
    F(engine_create) F(engine_destroy) F(get_effective_cpu_isa) F(memory_create) F(memory_desc_get_size) \
    F(memory_destroy) F(memory_set_data_handle) F(post_ops_append_sum) F(post_ops_create) F(post_ops_destroy) \
    F(primitive_attr_create) F(primitive_attr_destroy) F(primitive_attr_set_post_ops) \
    F(primitive_attr_set_scratchpad_mode) F(primitive_create) F(primitive_desc_destroy) F(primitive_desc_query) \
    F(primitive_desc_query_md) F(primitive_destroy) F(primitive_execute) F(sgemm) F(status2str) F(stream_create) \
    F(stream_destroy) F(stream_wait)
/* clang-format on */

#define DECLARE(name) typeof(dnnl_##name) *name; // NOLINT(bugprone-macro-parentheses)
#define FIND(name) (dnnl.name = dlsym(library, "dnnl_" #name)) &&

static struct {
    FUNCTIONS(DECLARE)
} dnnl;

/* Falling back on our own kernel would change the rounding, so a run would depend on which files a node has. */
static bool load_library(GError **error)
{
    void *library = dlopen(ONEDNN_LIBRARY, RTLD_LAZY);

    return (library && FUNCTIONS(FIND) true) ||
           fail(error, SPIN_ERROR_INPUT,
                "cannot load oneDNN (%s), which is used on processors with AMX and with " MATMUL_VARIABLE
                "=onednn; install " ONEDNN_LIBRARY ", or set " MATMUL_VARIABLE "=own, which rounds differently",
                dlerror());
}

/* All that a primitive is made for. Every field is an int64_t, so that keys compare as bytes. */
typedef struct {
    struct Layout {
        int64_t type;
        dnnl_dims_t dimensions, strides;
    } a, b, c;
    int64_t has_bias, accumulate;
} Shape;

enum {
    SLOT_A,
    SLOT_B,
    SLOT_C,
    SLOT_SCRATCH,
    SLOT_BIAS, /* last, since it may be left out */
    N_SLOTS,
};

typedef struct {
    Shape shape;
    dnnl_primitive_t primitive; /* NULL if oneDNN has no tuned code for the shape */
    dnnl_exec_arg_t arguments[N_SLOTS];
    size_t scratch_bytes;
} Plan;

struct Onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    GHashTable *plans; /* from Shape to Plan */
};

static bool succeeded(dnnl_status_t status, GError **error)
{
    return status == dnnl_success || fail(error, SPIN_ERROR_SYSTEM, "oneDNN failed: %s", dnnl.status2str(status));
}

/* The two versions differ only in how descriptors are made. */
#if DNNL_VERSION_MAJOR >= 3

typedef dnnl_memory_desc_t Descriptor;

static Descriptor describe(const struct Layout *layout)
{
    Descriptor descriptor = NULL;

    dnnl.memory_desc_create_with_strides(&descriptor, 2, layout->dimensions, layout->type, layout->strides);
    return descriptor;
}

static void descriptor_free(Descriptor descriptor)
{
    dnnl.memory_desc_destroy(descriptor);
}

static dnnl_status_t append_sum(dnnl_post_ops_t post_ops)
{
    return dnnl.post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef);
}

#define describe_matmul dnnl.matmul_primitive_desc_create

#else

typedef dnnl_memory_desc_t *Descriptor;

static Descriptor describe(const struct Layout *layout)
{
    Descriptor descriptor = g_new0(dnnl_memory_desc_t, 1);

    dnnl.memory_desc_init_by_strides(descriptor, 2, layout->dimensions, layout->type, layout->strides);
    return descriptor;
}

static void descriptor_free(Descriptor descriptor)
{
    g_free(descriptor);
}

static dnnl_status_t append_sum(dnnl_post_ops_t post_ops)
{
    return dnnl.post_ops_append_sum(post_ops, 1);
}

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *matmul, dnnl_engine_t engine, Descriptor a, Descriptor b,
                                     Descriptor bias, Descriptor c, const_dnnl_primitive_attr_t attributes)
{
    dnnl_matmul_desc_t operation;

    return dnnl.matmul_desc_init(&operation, a, b, bias, c)
               ?: dnnl.primitive_desc_create(matmul, &operation, attributes, engine, NULL);
}

#endif

static struct Layout layout_of(const Matrix *m, bool transposed)
{
    int64_t type = m->type == TYPE_F32 ? dnnl_f32 : dnnl_bf16;

    return transposed ? (struct Layout){type, {m->columns, m->rows}, {1, m->stride}}
                      : (struct Layout){type, {m->rows, m->columns}, {m->stride, 1}};
}

static dnnl_status_t find_matmul(const Onednn *onednn, const Shape *shape, dnnl_primitive_desc_t *matmul)
{
    int64_t columns = shape->c.dimensions[1];
    Descriptor a = describe(&shape->a), b = describe(&shape->b), c = describe(&shape->c);
    Descriptor bias = describe(&(struct Layout){dnnl_f32, {1, columns}, {columns, 1}});
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t post_ops = NULL;
    dnnl_status_t status = dnnl.primitive_attr_create(&attributes) ?: dnnl.post_ops_create(&post_ops);

    if (shape->accumulate)
        status = status ?: append_sum(post_ops);
    status = status ?: dnnl.primitive_attr_set_post_ops(attributes, post_ops);
    status = status ?: dnnl.primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    status = status ?: describe_matmul(matmul, onednn->engine, a, b, shape->has_bias ? bias : NULL, c, attributes);

    dnnl.post_ops_destroy(post_ops);
    dnnl.primitive_attr_destroy(attributes);
    descriptor_free(a);
    descriptor_free(b);
    descriptor_free(c);
    descriptor_free(bias);
    return status;
}

static bool is_tuned(const_dnnl_primitive_desc_t matmul)
{
    const char *name = "";

    dnnl.primitive_desc_query(matmul, dnnl_query_impl_info_str, 0, &name);
    return !g_str_has_prefix(name, "ref");
}

static dnnl_status_t build_plan(const Onednn *onednn, Plan *plan, const_dnnl_primitive_desc_t matmul)
{
    static const int roles[N_SLOTS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD,
                                       DNNL_ARG_BIAS};
    dnnl_status_t status = dnnl_success;

    for (int slot = 0; slot < N_SLOTS && !status; slot++) {
        plan->arguments[slot].arg = roles[slot];
        status = dnnl.memory_create(&plan->arguments[slot].memory,
                                    dnnl.primitive_desc_query_md(matmul, dnnl_query_exec_arg_md, roles[slot]),
                                    onednn->engine, DNNL_MEMORY_NONE);
    }
    plan->scratch_bytes = dnnl.memory_desc_get_size(dnnl.primitive_desc_query_md(matmul, dnnl_query_scratchpad_md, 0));
    return status ?: dnnl.primitive_create(&plan->primitive, matmul);
}

static Plan *plan_new(const Onednn *onednn, const Shape *shape, GError **error)
{
    Plan *plan = g_new0(Plan, 1);
    dnnl_primitive_desc_t matmul = NULL;
    dnnl_status_t status = find_matmul(onednn, shape, &matmul);

    plan->shape = *shape;
    if (status != dnnl_unimplemented && succeeded(status, error) && is_tuned(matmul))
        succeeded(build_plan(onednn, plan, matmul), error);
    dnnl.primitive_desc_destroy(matmul);
    return plan;
}

static void plan_free(void *data)
{
    Plan *plan = data;

    for (int slot = 0; slot < N_SLOTS; slot++)
        dnnl.memory_destroy(plan->arguments[slot].memory);
    dnnl.primitive_destroy(plan->primitive);
    g_free(plan);
}

static guint shape_hash(const void *data)
{
    const Shape *shape = data;

    return random_derive(random_derive(shape->a.dimensions[0], shape->a.dimensions[1]), shape->b.dimensions[1]);
}

static gboolean shape_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(Shape)) == 0;
}

Onednn *onednn_open(GError **error)
{
    if (!load_library(error))
        return NULL;

    Onednn *onednn = g_new0(Onednn, 1);
    onednn->plans = g_hash_table_new_full(shape_hash, shape_equal, NULL, plan_free);
    if (!succeeded(dnnl.engine_create(&onednn->engine, dnnl_cpu, 0), error) ||
        !succeeded(dnnl.stream_create(&onednn->stream, onednn->engine, dnnl_stream_in_order), error))
        g_clear_pointer(&onednn, onednn_close);
    return onednn;
}

void onednn_close(Onednn *onednn)
{
    g_hash_table_unref(onednn->plans);
    g_clear_pointer(&onednn->stream, dnnl.stream_destroy);
    g_clear_pointer(&onednn->engine, dnnl.engine_destroy);
    g_free(onednn);
}

/* The value of an instruction set has the bits of all that it includes. */
bool onednn_uses_amx(const Onednn *onednn)
{
    return (dnnl.get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) == dnnl_cpu_isa_avx512_core_amx;
}

/* sgemm needs no primitive, and before AMX it is as quick as oneDNN's matmul or quicker. It takes no bias. */
static void matmul_f32(CpuContext *cpu, const MatmulArgs *args)
{
    const Matrix *a = &args->a, *b = &args->b, *c = &args->c;
    Matrix bias_in_every_row = {(float *)args->bias, TYPE_F32, c->rows, c->columns, .stride = 0};

    g_assert(c->type == TYPE_F32);
    if (args->bias)
        cpu->device.kernels->add_dropout(&cpu->device, &(AddDropoutArgs){.x = bias_in_every_row, .y = *c});
    if (!cpu->failure)
        succeeded(dnnl.sgemm(args->a_transposed ? 'T' : 'N', args->b_transposed ? 'T' : 'N', c->rows, c->columns,
                             matmul_depth(args), 1, a->data, a->stride, b->data, b->stride,
                             c->accumulate || args->bias ? 1 : 0, c->data, c->stride),
                  &cpu->failure);
}

static void execute(const Onednn *onednn, CpuContext *cpu, const Plan *plan, const MatmulArgs *args)
{
    void *scratch = cpu_scratch(cpu, plan->scratch_bytes);
    void *data[N_SLOTS] = {args->a.data, args->b.data, args->c.data, scratch, (void *)args->bias};
    int slots = args->bias ? N_SLOTS : SLOT_BIAS;
    dnnl_status_t status = dnnl_success;

    if (!scratch)
        return;
    for (int slot = 0; slot < slots; slot++)
        status = status ?: dnnl.memory_set_data_handle(plan->arguments[slot].memory, data[slot]);
    status = status ?: dnnl.primitive_execute(plan->primitive, onednn->stream, slots, plan->arguments);
    succeeded(status ?: dnnl.stream_wait(onednn->stream), &cpu->failure);
}

static bool matmul_bf16(Onednn *onednn, CpuContext *cpu, const MatmulArgs *args)
{
    Shape shape = {layout_of(&args->a, args->a_transposed), layout_of(&args->b, args->b_transposed),
                   layout_of(&args->c, false), args->bias != NULL, args->c.accumulate};
    Plan *plan = g_hash_table_lookup(onednn->plans, &shape);

    if (cpu->failure)
        return false;
    if (!plan) {
        plan = plan_new(onednn, &shape, &cpu->failure);
        g_hash_table_insert(onednn->plans, &plan->shape, plan);
    }
    if (plan->primitive)
        execute(onednn, cpu, plan, args);
    return plan->primitive != NULL;
}

bool onednn_matmul(Onednn *onednn, CpuContext *cpu, const MatmulArgs *args)
{
    if (args->a.type != TYPE_F32)
        return matmul_bf16(onednn, cpu, args);
    matmul_f32(cpu, args);
    return true;
}
