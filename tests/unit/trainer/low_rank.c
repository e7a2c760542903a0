/* One linear layer with an adapter, between a table and a head; and its weight in 8 bits. */
#include <math.h>

#include "trainer/device/cpu/cpu.h"
#include "trainer/ops/ops.h"
#include "trainer/ops/quantized.h"

#define TOKENS 6
#define VOCABULARY 5
#define IN 7
#define OUT 9
#define RANK 3
#define MOST_ELEMENTS 128

enum {
    TABLE,
    A,
    B,
    BASE,
    HEAD,
    N_WEIGHTS
};

typedef struct {
    Weight weights[N_WEIGHTS];
    float values[N_WEIGHTS][MOST_ELEMENTS], gradients[N_WEIGHTS][MOST_ELEMENTS];
    Linear layer;
    bool skips_prompts;
    Device *device;
    Tape *tape;
} Network;

static double run_pass(Network *net)
{
    static const int32_t starts[] = {0, 2, TOKENS}, row_of[] = {0, 0, 1, 1, 1, 1}, positions[] = {0, 1, 0, 1, 2, 3};
    static const int32_t ids[] = {3, 1, 4, 1, 0, 2}, targets[] = {NO_TARGET, 0, 4, 3, NO_TARGET, 1};
    static const Rows rows = {2, TOKENS, TOKENS, 0, starts, row_of, positions};
    Tape *t = net->tape;
    Score score = {0};

    for (int i = 0; i < N_WEIGHTS; i++)
        net->weights[i].gradient.accumulate = false;
    tape_begin(t, (Pass){.training = true,
                         .dropout_key = 1,
                         .loss_scale = 1,
                         .score = &score,
                         .host_targets = t->device && net->skips_prompts ? targets : NULL});
    head_loss(t, &(Linear){&net->weights[HEAD], .transposed = true},
              linear(t, &net->layer, embed(t, &net->weights[TABLE], ids, &rows)), targets);
    tape_backward(t);
    return score.loss;
}

static void network_init(Network *net, WeightRole role, double dropout)
{
    bool transposed = role == ROLE_LINEAR_OUT_IN;

    *net = (Network){{[TABLE] = {.rows = VOCABULARY, .columns = IN},
                      [A] = {.rows = RANK, .columns = IN},
                      [B] = {.rows = OUT, .columns = RANK},
                      [BASE] = {.rows = transposed ? OUT : IN, .columns = transposed ? IN : OUT, .role = role},
                      [HEAD] = {.rows = VOCABULARY, .columns = OUT}},
                     .layer = {&net->weights[BASE], .transposed = transposed},
                     .device = cpu_device_open(1, NULL)};
    net->weights[BASE].low_rank = (LowRank){&net->weights[A], &net->weights[B], 1.5F, dropout};
    for (int i = 0; i < N_WEIGHTS; i++) {
        Weight *w = &net->weights[i];

        net->device->kernels->fill_normal(net->device,
                                          &(FillNormalArgs){net->values[i], weight_elements(w), i, 0, 0.5F});
        w->is_frozen = i >= BASE;
        w->values[TYPE_F32] = matrix_dense(net->values[i], TYPE_F32, w->rows, w->columns);
        w->gradient = matrix_dense(net->gradients[i], TYPE_F32, w->rows, w->columns);
    }
}

static double measure_and_run(Network *net)
{
    net->tape = tape_new(TYPE_F32, TOKENS);
    run_pass(net);
    g_assert_true(tape_attach(net->tape, net->device, NULL));
    return run_pass(net);
}

static void network_clear(Network *net)
{
    g_clear_pointer(&net->tape, tape_free);
    device_close(net->device);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Network, network_clear)

/* The runs against PEFT have no dropout, and the way back draws its mask again. */
static void test_gradients_are_the_slopes_of_the_loss(void)
{
    const float nudge = 0.01F;

    for (int i = 0; i < 4; i++) {
        g_auto(Network) net;
        float found[N_WEIGHTS][MOST_ELEMENTS];

        network_init(&net, i % 2 ? ROLE_LINEAR_IN_OUT : ROLE_LINEAR_OUT_IN, i < 2 ? 0.4 : 0);
        measure_and_run(&net);
        memcpy(found, net.gradients, sizeof found);
        for (int w = TABLE; w < BASE; w++)
            for (int64_t at = 0; at < weight_elements(&net.weights[w]); at++) {
                float *value = &net.values[w][at], kept = *value;

                *value = kept + nudge;
                double above = run_pass(&net);
                *value = kept - nudge;
                double below = run_pass(&net);
                *value = kept;
                g_assert_cmpfloat_with_epsilon(found[w][at], (above - below) / (2 * nudge), 3e-3);
            }
    }
}

static void test_head_skips_tokens_without_a_target(void)
{
    g_auto(Network) whole, skipping;

    network_init(&whole, ROLE_LINEAR_OUT_IN, 0);
    network_init(&skipping, ROLE_LINEAR_OUT_IN, 0);
    whole.weights[HEAD].is_frozen = skipping.weights[HEAD].is_frozen = false;
    skipping.skips_prompts = true;
    measure_and_run(&skipping);
    memset(skipping.tape->arena, 0xff, skipping.tape->arena_bytes);
    g_assert_cmpfloat_with_epsilon(run_pass(&skipping), measure_and_run(&whole), 1e-6);
    for (int w = 0; w < N_WEIGHTS; w++)
        for (int at = 0; at < MOST_ELEMENTS; at++)
            g_assert_cmpfloat_with_epsilon(skipping.gradients[w][at], whole.gradients[w][at], 1e-5);

    /* Only a token without a target has the id 0, and the head's gradient would show that it was read. */
    skipping.values[TABLE][0] = NAN;
    run_pass(&skipping);
    g_assert_false(isnan(skipping.gradients[HEAD][0]));
}

static bool read_values(const void *source, int64_t first_row, int64_t rows, float *values, GError **error)
{
    const Matrix *stored = source;

    memcpy(values, matrix_at(stored, first_row, 0), rows * stored->columns * sizeof(float));
    return true;
}

static float *quantize(Weight *weight, Quantization quantization, float *values)
{
    Matrix stored = matrix_dense(values, TYPE_F32, weight->rows, weight->columns);

    weight->quantization = quantization;
    return quantize_weight(weight, read_values, &stored, NULL);
}

static int64_t output_of(const Weight *weight, int64_t element)
{
    return weight->role == ROLE_LINEAR_IN_OUT ? element % weight->columns : element / weight->columns;
}

/* The outputs' sizes span 16 orders, and one is all zeros. */
static void test_each_output_has_its_own_scale(void)
{
    for (WeightRole role = ROLE_LINEAR_IN_OUT; role <= ROLE_LINEAR_OUT_IN; role++) {
        g_auto(Network) net;
        float widened[MOST_ELEMENTS], largest[OUT] = {0};

        network_init(&net, role, 0);

        Weight *w = &net.weights[BASE];
        float *values = net.values[BASE];
        for (int64_t i = 0; i < weight_elements(w); i++) {
            int64_t output = output_of(w, i);

            values[i] *= output == 4 ? 0 : powf(100, (float)output - 4);
            largest[output] = MAX(largest[output], fabsf(values[i]));
        }

        g_autofree float *words = quantize(w, QUANTIZATION_INT8, values);
        DequantizeArgs args = {quantized_view(w, words), matrix_dense(widened, TYPE_F32, w->rows, w->columns)};
        net.device->kernels->dequantize(net.device, &args);
        for (int64_t i = 0; i < weight_elements(w); i++)
            g_assert_cmpfloat(fabsf(widened[i] - values[i]), <=, largest[output_of(w, i)] / 254 * 1.0001);
    }
}

static void test_8bit_layer_computes_with_the_widened_weight(void)
{
    for (WeightRole role = ROLE_LINEAR_IN_OUT; role <= ROLE_LINEAR_OUT_IN; role++) {
        g_auto(Network) packed, plain;

        network_init(&packed, role, 0.4);
        network_init(&plain, role, 0.4);

        Weight *w = &packed.weights[BASE];
        g_autofree float *words = quantize(w, QUANTIZATION_INT8, packed.values[BASE]);
        w->values[TYPE_F32] = matrix_dense(words, TYPE_F32, 1, weight_held_elements(w));

        DequantizeArgs args = {quantized_view(w, words), plain.weights[BASE].values[TYPE_F32]};
        plain.device->kernels->dequantize(plain.device, &args);
        g_assert_cmpfloat(measure_and_run(&packed), ==, measure_and_run(&plain));
        g_assert_cmpmem(packed.gradients, sizeof packed.gradients, plain.gradients, sizeof plain.gradients);
    }
}

static void test_nan_is_not_hidden(void)
{
    for (Quantization quantization = QUANTIZATION_INT8; quantization <= QUANTIZATION_NF4_DOUBLE; quantization++) {
        Weight w = {.rows = 1, .columns = 3, .role = ROLE_LINEAR_OUT_IN};
        g_autofree float *words = quantize(&w, quantization, (float[]){1, NAN, 2});

        g_assert_true(isnan(words[0]));
    }
}

/* Under PyTorch's autocast only matmuls round their weights. */
static void test_frozen_table_is_not_rounded(void)
{
    static const int32_t ids[] = {0};
    static const Rows rows = {1, 1, 1};
    g_auto(Network) net;

    network_init(&net, ROLE_LINEAR_OUT_IN, 0);
    net.weights[TABLE].is_frozen = true;
    net.tape = tape_new(TYPE_BF16, TOKENS);
    tape_begin(net.tape, (Pass){0});
    embed(net.tape, &net.weights[TABLE], ids, &rows);
    g_assert_true(tape_attach(net.tape, net.device, NULL));
    tape_begin(net.tape, (Pass){0});

    const Tensor *found = embed(net.tape, &net.weights[TABLE], ids, &rows);

    g_assert_cmpmem(found->value.data, IN * sizeof(float), net.values[TABLE], IN * sizeof(float));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/low-rank/gradients", test_gradients_are_the_slopes_of_the_loss);
    g_test_add_func("/low-rank/frozen-table-is-not-rounded", test_frozen_table_is_not_rounded);
    g_test_add_func("/head/skips-prompts", test_head_skips_tokens_without_a_target);
    g_test_add_func("/8bit/scales", test_each_output_has_its_own_scale);
    g_test_add_func("/8bit/layer", test_8bit_layer_computes_with_the_widened_weight);
    g_test_add_func("/8bit/nan", test_nan_is_not_hidden);
    return g_test_run();
}
