/* What the tape finds out about a network unlike GPT-2: two stacks that share a table, and a bias of many blocks. */
#include "trainer/device/cpu/cpu.h"
#include "trainer/ops/ops.h"

#define WIDTH 8
#define TOKENS 6
#define HEADS 2
#define VOCABULARY 11
#define REACH 2
#define DEPTH 3 /* of each stack */

enum {
    QUERY,
    KEY,
    VALUE,
    N_PROJECTIONS
};

typedef struct {
    Weight weights[N_PROJECTIONS];
    Linear projections[N_PROJECTIONS];
    Attention attention;
} Block;

typedef struct {
    Weight table, bias;
    Block encoder[DEPTH], decoder[DEPTH];
    GPtrArray *weights;
} Network;

static void declare(Network *net, Weight *weight, int64_t rows, int64_t columns)
{
    *weight = (Weight){.rows = rows, .columns = columns, .index = net->weights->len};
    g_ptr_array_add(net->weights, weight);
}

static void declare_block(Network *net, Block *block, Weight *bias)
{
    static const uint8_t buckets[] = {0, 1, 2, 3, 4};

    for (int i = 0; i < N_PROJECTIONS; i++) {
        declare(net, &block->weights[i], WIDTH, WIDTH);
        block->projections[i] = (Linear){&block->weights[i]};
    }
    block->attention = (Attention){{HEADS, HEADS, 1}, WIDTH / HEADS, 0.2, bias, {REACH, buckets}};
}

static void declare_network(Network *net)
{
    net->weights = g_ptr_array_new();
    declare(net, &net->table, VOCABULARY, WIDTH);
    declare(net, &net->bias, 2 * REACH + 1, HEADS);
    for (int i = 0; i < DEPTH; i++) {
        declare_block(net, &net->encoder[i], &net->bias);
        declare_block(net, &net->decoder[i], NULL);
    }
}

static Tensor *run_block(Tape *t, const void *block, BlockInputs in)
{
    const Block *b = block;
    Tensor *source = in.memory ?: in.x;
    Heads q = {linear(t, &b->projections[QUERY], in.x)}, k = {linear(t, &b->projections[KEY], source)};
    Heads v = {linear(t, &b->projections[VALUE], source)};

    return add_dropout(t, in.x, attend(t, &b->attention, q, k, v, in.rows, in.memory_rows ?: in.rows), 0.2, in.rows);
}

/* Its segments: 0 embeds, 1-3 encode, 4 embeds, 5-7 decode, 8 is the head; then back from 9 to 16. */
static void run_pass(Tape *t, Network *net)
{
    static const int32_t starts[] = {0, TOKENS}, row_of[TOKENS], positions[] = {0, 1, 2, 3, 4, 5};
    static const int32_t ids[] = {3, 1, 4, 1, 5, 9}, targets[] = {2, 6, 5, 3, 5, 8};
    static const Rows rows = {1, TOKENS, TOKENS, 0, starts, row_of, positions};
    Score score = {0};

    tape_begin(t, (Pass){.training = true, .dropout_key = 1, .loss_scale = 1, .score = &score});
    Tensor *memory = embed(t, &net->table, ids, &rows);
    for (int i = 0; i < DEPTH; i++)
        memory = tape_block(t, run_block, &net->encoder[i], (BlockInputs){memory, &rows});
    tape_boundary(t);
    Tensor *x = embed(t, &net->table, targets, &rows);
    for (int i = 0; i < DEPTH; i++)
        x = tape_block(t, run_block, &net->decoder[i], (BlockInputs){x, &rows, memory, &rows});
    tape_boundary(t);
    head_loss(t, &(Linear){&net->table, .transposed = true}, x, targets);
    tape_backward(t);
}

static Tape *measure(Network *net, bool recomputes)
{
    Tape *tape = tape_new(TYPE_F32, TOKENS);

    declare_network(net);
    tape->recomputes = recomputes;
    run_pass(tape, net);
    return tape;
}

static void assert_segments(const AccessSchedule *access_schedule, const Weight *weight, const char *expected)
{
    g_autoptr(GString) segments = g_string_new(NULL);

    for (size_t i = 0; i < access_schedule->uses->len; i++) {
        const WeightAccess *use = access_schedule_use(access_schedule, i);

        if (use->weight == weight)
            g_string_append_printf(segments, "%s%s %d-%d", segments->len ? ", " : "",
                                   use->is_gradient ? "gradient" : "values", use->first_segment, use->last_segment);
    }
    g_assert_cmpstr(segments->str, ==, expected);
}

static void test_access_schedule(void)
{
    Network net;
    g_autoptr(Tape) tape = measure(&net, false);
    const AccessSchedule *access_schedule = &tape->schedules[true];

    g_assert_cmpint(access_schedule->segments, ==, 17);
    assert_segments(access_schedule, &net.table, "values 0-0, values 4-4, values 8-8, gradient 8-16");
    assert_segments(access_schedule, &net.bias, "values 1-3, values 13-15, gradient 13-15");
    assert_segments(access_schedule, &net.decoder[0].weights[KEY], "values 5-5, values 11-11, gradient 11-11");
    g_ptr_array_unref(net.weights);
}

static void test_frozen_start_is_not_run_backward(void)
{
    for (int recomputes = 0; recomputes <= 1; recomputes++) {
        Network net;
        g_autoptr(Tape) tape = tape_new(TYPE_F32, TOKENS);
        const AccessSchedule *access_schedule = &tape->schedules[true];

        declare_network(&net);
        for (size_t i = 0; i < net.weights->len; i++)
            ((Weight *)net.weights->pdata[i])->is_frozen = net.weights->pdata[i] != &net.decoder[0].weights[KEY];
        tape->recomputes = recomputes;
        run_pass(tape, &net);

        g_assert_cmpint(access_schedule->segments, ==, 17);
        assert_segments(access_schedule, &net.table, "values 0-0, values 4-4, values 8-8");
        assert_segments(access_schedule, &net.encoder[2].weights[KEY], "values 3-3");
        assert_segments(access_schedule, &net.decoder[0].weights[KEY], "values 5-5, values 11-11, gradient 11-11");
        assert_segments(access_schedule, &net.decoder[1].weights[KEY], "values 6-6, values 10-10");
        g_ptr_array_unref(net.weights);
    }
}

static bool is_present(const WeightAccess *use, int segment)
{
    return use->is_gradient ? segment >= use->first_segment && segment <= use->last_segment + 1
                            : segment >= use->first_segment - 1 && segment <= use->last_segment;
}

static void test_room_is_never_shared_at_once(void)
{
    Network net;
    g_autoptr(Tape) tape = measure(&net, true);
    const AccessSchedule *access_schedule = &tape->schedules[true];
    size_t bytes = access_schedule_assign_room(access_schedule, true, true);

    /* Two blocks' values and gradients, the bias's, and the table's gradient, which takes two units. */
    g_assert_cmpuint(bytes, <=, (4 * N_PROJECTIONS + 2 + 2) * MATRIX_ALIGNMENT);
    for (int segment = -1; segment <= access_schedule->segments; segment++) {
        g_autofree bool *taken = g_new0(bool, bytes);

        for (size_t i = 0; i < access_schedule->uses->len; i++) {
            const WeightAccess *use = access_schedule_use(access_schedule, i);

            for (size_t at = 0; is_present(use, segment) && at < weight_elements(use->weight) * sizeof(float); at++) {
                g_assert_cmpuint(use->offset + at, <, bytes);
                g_assert_false(taken[use->offset + at]);
                taken[use->offset + at] = true;
            }
        }
    }
    g_ptr_array_unref(net.weights);
}

#define N_WEIGHTS (2 + 2 * DEPTH * N_PROJECTIONS)
typedef float Numbers[N_WEIGHTS][VOCABULARY * WIDTH];

/* Lays the gradients end to end in the order of their completion, as a rank does. */
static void alias_with_gradients(Tape *tape, char *alias_base)
{
    const AccessSchedule *access_schedule = &tape->schedules[true];
    g_autoptr(GArray) idle_ranges = g_array_new(FALSE, FALSE, sizeof(IdleRange));
    size_t end = 0;

    for (int segment = 0; segment < access_schedule->segments; segment++)
        for (size_t i = 0; i < access_schedule->uses->len; i++) {
            const WeightAccess *use = access_schedule_use(access_schedule, i);
            IdleRange range = {end, end + 2 * MATRIX_ALIGNMENT, use->first_segment};

            if (!use->is_gradient || use->last_segment != segment)
                continue;
            use->weight->gradient.data = alias_base + range.start;
            g_array_append_val(idle_ranges, range);
            end = range.end;
        }
    tape_alias_buffers(tape, idle_ranges);
    tape->alias_base = alias_base;
}

/* Returns the bytes of the activations' own memory. */
static size_t find_gradients(Numbers gradients, bool recomputes, bool aliases)
{
    static float alias_base[N_WEIGHTS][2 * MATRIX_ALIGNMENT / sizeof(float)];
    static Numbers values;
    Network net;
    g_autoptr(Device) device = cpu_device_open(1, NULL);
    g_autoptr(Tape) tape = measure(&net, recomputes);

    for (size_t i = 0; i < net.weights->len; i++) {
        Weight *w = g_ptr_array_index(net.weights, i);

        device->kernels->fill_normal(device, &(FillNormalArgs){values[i], weight_elements(w), i, 0, 0.3F});
        w->values[TYPE_F32] = matrix_dense(values[i], TYPE_F32, w->rows, w->columns);
        w->gradient = matrix_dense(gradients[i], TYPE_F32, w->rows, w->columns);
    }
    if (aliases)
        alias_with_gradients(tape, (char *)alias_base);
    g_assert_true(tape_attach(tape, device, NULL));
    run_pass(tape, &net);
    for (size_t i = 0; aliases && i < net.weights->len; i++) {
        const Weight *w = g_ptr_array_index(net.weights, i);

        memcpy(gradients[i], w->gradient.data, weight_elements(w) * sizeof(float));
    }
    g_ptr_array_unref(net.weights);
    return tape->arena_bytes;
}

static void test_recomputing_gives_the_same_bits(void)
{
    static Numbers kept, recomputed;
    size_t bytes = find_gradients(kept, false, false), fewer_bytes = find_gradients(recomputed, true, false);

    g_assert_cmpmem(recomputed, sizeof recomputed, kept, sizeof kept);
    g_assert_cmpuint(fewer_bytes, <, bytes * 2 / 3);
    for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
        g_assert_cmpfloat(kept[i][TOKENS] * kept[i][TOKENS], >, 0);
}

static void test_aliasing_gives_the_same_bits(void)
{
    static Numbers apart, aliased;

    for (int recomputes = 0; recomputes <= 1; recomputes++) {
        size_t bytes = find_gradients(apart, recomputes, false),
               fewer_bytes = find_gradients(aliased, recomputes, true);

        g_assert_cmpmem(aliased, sizeof aliased, apart, sizeof apart);
        g_assert_cmpuint(fewer_bytes, <, recomputes ? bytes : bytes * 2 / 3);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tape/access_schedule", test_access_schedule);
    g_test_add_func("/tape/frozen-start", test_frozen_start_is_not_run_backward);
    g_test_add_func("/tape/room-is-never-shared-at-once", test_room_is_never_shared_at_once);
    g_test_add_func("/tape/recomputing-gives-the-same-bits", test_recomputing_gives_the_same_bits);
    g_test_add_func("/tape/aliasing-gives-the-same-bits", test_aliasing_gives_the_same_bits);
    return g_test_run();
}
