/* The shapes are small, but cross the edges of packs, tiles and blocks, and reach cuBLASLt's fast kernels. */
#include "trainer/device/self_test_cases.h"

#include "trainer/device/scalar.h"

enum {
    TOKENS = 144,
    WIDTH = 264,
    VOCABULARY = 1027,
};

static Matrix normal(Operands *o, NumberType type, int rows, int columns)
{
    return operands_matrix(o, random_normal, type, rows, columns, 0);
}

static Matrix added_to(Matrix m)
{
    m.accumulate = true;
    return m;
}

static float *floats(Operands *o, int count)
{
    return normal(o, TYPE_F32, 1, count).data;
}

/* Three uneven rows, and padding. */
static Rows ragged_rows(Operands *o)
{
    static const int32_t starts[] = {0, 41, 42, 137};
    int32_t row_of[TOKENS] = {0}, positions[TOKENS] = {0};

    for (int row = 0; row < 3; row++) {
        for (int token = starts[row]; token < starts[row + 1]; token++) {
            row_of[token] = row;
            positions[token] = token - starts[row];
        }
    }
    return (Rows){.count = 3,
                  .longest = starts[3] - starts[2],
                  .tokens = TOKENS,
                  .starts = operands_place(o, starts, sizeof starts),
                  .row_of = operands_place(o, row_of, sizeof row_of),
                  .positions = operands_place(o, positions, sizeof positions)};
}

/* Every other one is `usual`. */
static const int32_t *random_ids(Operands *o, int limit, int32_t usual)
{
    int32_t ids[TOKENS];

    for (int i = 0; i < TOKENS; i++)
        ids[i] = i % 2 ? usual : (int32_t)(random_bits(1, i) % limit);
    return operands_place(o, ids, sizeof ids);
}

static void copy(Operands *o)
{
    CopyArgs args = {.from = normal(o, TYPE_F32, 1, 5003)};

    args.to = normal(o, o->type, 1, 5003);
    RUN_KERNEL(o, copy, &args);
    RUN_KERNEL(o, copy, &(CopyArgs){args.to, added_to(args.from)});
}

static void fill_normal(Operands *o)
{
    RUN_KERNEL(o, fill_normal, &(FillNormalArgs){floats(o, 5003), 5003, 9, 0.5F, 2, 1501});
}

/* The second shape has rows that begin inside a byte of 4-bit codes. */
static void dequantize(Operands *o)
{
    enum {
        ROWS = 66
    };
    uint8_t codes[ROWS * WIDTH];

    for (size_t i = 0; i < sizeof codes; i++)
        codes[i] = (uint8_t)random_bits(1, i);

    Quantized from = {.codes = operands_place(o, codes, sizeof codes)};
    from.absmax_codes = from.codes;
    from.scales = floats(o, ROWS * WIDTH / NF4_BLOCK + 1);
    from.tables = (const Nf4Tables *)floats(o, sizeof(Nf4Tables) / sizeof(float));
    for (from.format = QUANTIZATION_INT8; from.format <= QUANTIZATION_NF4_DOUBLE; from.format++) {
        from.columns = WIDTH;
        from.by_column = false;
        RUN_KERNEL(o, dequantize, &(DequantizeArgs){from, normal(o, o->type, ROWS, WIDTH)});
        from.columns = 37;
        from.by_column = true;
        RUN_KERNEL(o, dequantize, &(DequantizeArgs){from, normal(o, o->type, 5, 37)});
    }
}

static EmbedArgs embedding(Operands *o)
{
    EmbedArgs args = {.table = normal(o, TYPE_F32, 50, WIDTH), .has_padding = true, .padding_id = 3};

    args.vectors = normal(o, TYPE_F32, TOKENS, WIDTH);
    args.ids = random_ids(o, 50, 7);
    return args;
}

static void embed(Operands *o)
{
    EmbedArgs args = embedding(o);

    RUN_KERNEL(o, embed, &args);
    args.table = normal(o, o->type, 50, WIDTH);
    args.vectors = normal(o, o->type, 4, WIDTH);
    args.ids = operands_place(o, (int32_t[]){49, 0, 17, 16}, 4 * sizeof(int32_t));
    args.scatters = true;
    RUN_KERNEL(o, embed, &args);
}

static void embed_backward(Operands *o)
{
    EmbedArgs args = embedding(o);

    args.table.accumulate = true;
    RUN_KERNEL(o, embed_backward, &args);
}

static void pool(Operands *o, void (*kernel)(Device *, const PoolArgs *))
{
    Rows rows = ragged_rows(o);
    PoolArgs args = {&rows, normal(o, o->type, TOKENS, WIDTH)};

    args.means = normal(o, TYPE_F32, rows.count + 1, WIDTH);
    kernel(o->device, &args);
}

static void mean_pool(Operands *o)
{
    pool(o, o->device->kernels->mean_pool);
}

static void mean_pool_backward(Operands *o)
{
    pool(o, o->device->kernels->mean_pool_backward);
}

/* A linear layer's three matmuls. Its weight is stored as [outputs, inputs], or as GPT-2's the other way round. */
static void linear_layer(Operands *o, float (*draw)(RandomKey, uint32_t), int tokens, int inputs, int outputs,
                         bool by_output)
{
    int rows = by_output ? outputs : inputs, columns = by_output ? inputs : outputs;
    Matrix x = operands_matrix(o, draw, o->type, tokens, inputs, 0),
           w = operands_matrix(o, draw, o->type, rows, columns, 0);
    Matrix dy = operands_matrix(o, draw, o->type, tokens, outputs, 0), y = normal(o, o->type, tokens, outputs);
    Matrix dx = normal(o, TYPE_F32, tokens, inputs), dw = added_to(normal(o, TYPE_F32, rows, columns));

    RUN_KERNEL(o, matmul, &(MatmulArgs){x, w, y, .b_transposed = by_output, .bias = floats(o, outputs)});
    RUN_KERNEL(o, matmul, &(MatmulArgs){dy, w, dx, .b_transposed = !by_output});
    RUN_KERNEL(o, matmul, &(MatmulArgs){by_output ? dy : x, by_output ? x : dy, dw, .a_transposed = true});
}

static void matmul(Operands *o)
{
    linear_layer(o, random_normal, TOKENS, WIDTH, 384, true);
    linear_layer(o, random_normal, TOKENS, WIDTH, 384, false);
    linear_layer(o, random_normal, 32, 64, VOCABULARY, true);
    /* Some releases of cuBLAS lose terms of sums of these lengths, on an H100 and on a B200. */
    linear_layer(o, draw_small_integer, 32, 32, 11528, true);
    linear_layer(o, draw_small_integer, 32, 32, 8648, true);
}

/* The second shape is summed in slices. */
static void column_sums(Operands *o)
{
    static const int shapes[][2] = {{TOKENS, WIDTH}, {2100, 24}};

    for (int i = 0; i < 2; i++) {
        Matrix x = normal(o, o->type, shapes[i][0], shapes[i][1]);

        RUN_KERNEL(o, column_sums, &(ColumnSumsArgs){x, added_to(normal(o, TYPE_F32, 1, shapes[i][1]))});
    }
}

static void add_dropout(Operands *o)
{
    Rows rows = ragged_rows(o);
    AddDropoutArgs args = {normal(o, TYPE_F32, TOKENS, WIDTH), .dropout = dropout_at(1, 0.1), .rows = &rows,
                           .factor = 2};

    args.x = normal(o, o->type, TOKENS, WIDTH);
    args.y = normal(o, TYPE_F32, TOKENS, WIDTH);
    RUN_KERNEL(o, add_dropout, &args);
}

static void normalize(Operands *o, bool backward)
{
    enum {
        ROWS = 20
    };

    for (int is_rms = 0; is_rms < 2; is_rms++) {
        NormArgs args = {normal(o, TYPE_F32, ROWS, WIDTH), .weight_offset = (float)is_rms, .subtracts_mean = !is_rms,
                         .epsilon = 1e-5F};

        args.y = normal(o, o->type, ROWS, WIDTH);
        args.weight = floats(o, WIDTH);
        args.bias = is_rms ? NULL : floats(o, WIDTH);
        args.moments = floats(o, 2 * ROWS);
        RUN_KERNEL(o, layer_norm, &args);
        if (!backward)
            continue;
        args.dy = normal(o, o->type, ROWS, WIDTH);
        args.dx = added_to(normal(o, TYPE_F32, ROWS, WIDTH));
        args.dweight = normal(o, TYPE_F32, 1, WIDTH);
        args.dbias = is_rms ? (Matrix){0} : normal(o, TYPE_F32, 1, WIDTH);
        RUN_KERNEL(o, layer_norm_backward, &args);
    }
}

static void layer_norm(Operands *o)
{
    normalize(o, false);
}

static void layer_norm_backward(Operands *o)
{
    normalize(o, true);
}

static void run_activations(Operands *o, void (*kernel)(Device *, const ActivateArgs *))
{
    for (Activation activation = 0; activation <= ACTIVATION_TANH; activation++) {
        ActivateArgs args = {activation};
        Matrix *operands[] = {&args.x, &args.y, &args.dy, &args.dx, &args.factor, &args.dfactor};

        for (int i = 0; i < (activation == ACTIVATION_SILU ? 6 : 4); i++)
            *operands[i] = normal(o, o->type, 16, WIDTH);
        kernel(o->device, &args);
    }
}

static void activate(Operands *o)
{
    run_activations(o, o->device->kernels->activate);
}

static void activate_backward(Operands *o)
{
    run_activations(o, o->device->kernels->activate_backward);
}

static Rope two_speed_rope(int head_width, int rotary_width)
{
    Rope rope = {head_width, rotary_width, .scale = 1.2F};

    for (int i = 0; i < rotary_width / 2; i++) {
        rope.frequencies[false][i] = powf(1e4F, -2.F * (float)i / (float)rotary_width);
        rope.frequencies[true][i] = rope.frequencies[false][i] / 3;
    }
    return rope;
}

/* Only the last of the rows is long. */
static void rope(Operands *o)
{
    for (int backward = 0; backward < 2; backward++) {
        Rope rope = two_speed_rope(64, backward ? 64 : 44);
        Matrix x = normal(o, o->type, TOKENS, 3 * rope.head_width);

        RUN_KERNEL(o, rope, &(RopeArgs){x, x, &rope, ragged_rows(o), .long_from = 42, backward});
    }
}

/* On a GPU the first heads fill their lanes, and the others leave some idle. Neither count fills a warp's last turn. */
static void normalize_heads(Operands *o, void (*kernel)(Device *, const HeadNormArgs *), bool backward)
{
    enum {
        ROWS = 45
    };
    static const int widths[] = {128, 76}, heads[] = {5, 3};

    for (int i = 0; i < 2; i++) {
        Rope rope = two_speed_rope(widths[i], widths[i]);
        HeadNormArgs args = {{.rope = &rope, .long_from = 42, .backward = backward}, .weight_offset = (float)i, 1e-5F};
        Matrix *operands[] = {&args.rope.x, &args.rope.y, &args.dy, &args.dx};

        args.rope.rows = ragged_rows(o);
        args.weight = floats(o, widths[i]);
        for (int k = 0; k < 4; k++)
            *operands[k] = normal(o, o->type, ROWS, heads[i] * widths[i]);
        args.dweight_terms = normal(o, TYPE_F32, ROWS, widths[i]);
        kernel(o->device, &args);
    }
}

static void head_norm(Operands *o)
{
    normalize_heads(o, o->device->kernels->head_norm, false);
}

static void head_norm_backward(Operands *o)
{
    normalize_heads(o, o->device->kernels->head_norm_backward, true);
}

static void attend(Operands *o, AttentionShape shape, int width, Rows rows, bool backward)
{
    static const uint8_t buckets[] = {0, 1, 2, 3, 4};
    AttentionArgs args = {shape, &rows, &rows, .dropout = dropout_at(1, 0.1), .buckets = {2, buckets}};
    Matrix *of_queries[] = {&args.q, &args.y, &args.dy, &args.dq}, *of_keys[] = {&args.k, &args.v, &args.dk, &args.dv};

    args.shape.scale = 1 / sqrtf((float)width);
    for (int i = 0; i < 4; i++) {
        *of_queries[i] = normal(o, o->type, rows.tokens, shape.heads * width);
        *of_keys[i] = normal(o, o->type, rows.tokens, shape.key_heads * width);
    }
    if (!shape.causal) {
        args.bias = normal(o, TYPE_F32, sizeof buckets, shape.heads);
        args.dbias = backward ? added_to(normal(o, TYPE_F32, sizeof buckets, shape.heads)) : (Matrix){0};
    }
    args.stats = operands_place(o, NULL, sizeof(float) * rows.tokens * shape.heads * ATTENTION_STATS);
    RUN_KERNEL(o, attention, &args);
    if (backward)
        RUN_KERNEL(o, attention_backward, &args);
}

/* With this many tokens a block takes two of a group's three heads in turn. Nearly all are padding, which is quick. */
static Rows large_batch(Operands *o)
{
    static const int32_t starts[] = {0, 70};

    return (Rows){1, 70, 4096, .starts = operands_place(o, starts, sizeof starts)};
}

/* Grouped heads; the kernels for wide heads; both kinds of window; and T5's bias, on unaligned heads. */
static void attend_in_each_way(Operands *o, bool backward)
{
    attend(o, (AttentionShape){2, 1, .causal = true}, 64, ragged_rows(o), backward);
    attend(o, (AttentionShape){1, 1, .causal = true}, 128, ragged_rows(o), backward);
    attend(o, (AttentionShape){1, 1, .causal = true, .window = 21}, 256, ragged_rows(o), backward);
    attend(o, (AttentionShape){1, 1, .window = 9}, 64, ragged_rows(o), backward);
    attend(o, (AttentionShape){1, 1}, 18, ragged_rows(o), backward);
    if (backward)
        attend(o, (AttentionShape){12, 4, .causal = true}, 8, large_batch(o), backward);
}

/* Keys in a cache, whose rows lie apart and out of order. The row with one query is a step of decoding. */
static void attend_to_cache(Operands *o, int window)
{
    static const int32_t starts[] = {100, 0, 200}, ends[] = {160, 77, 295};
    Rows queries = ragged_rows(o), keys = {3, 95, 300, .starts = operands_place(o, starts, sizeof starts)};
    AttentionArgs args = {{2, 1, 0.125F, true, window}, &queries, &keys, .q = normal(o, o->type, TOKENS, 128)};

    keys.ends = operands_place(o, ends, sizeof ends);
    args.k = normal(o, o->type, 300, 64);
    args.v = normal(o, o->type, 300, 64);
    args.y = normal(o, o->type, TOKENS, 128);
    RUN_KERNEL(o, attention, &args);
}

static void attention(Operands *o)
{
    attend_to_cache(o, 0);
    attend_to_cache(o, 21);
    attend_in_each_way(o, false);
}

static void attention_backward(Operands *o)
{
    attend_in_each_way(o, true);
}

static void cross_entropy(Operands *o)
{
    enum {
        ROWS = 8,
        LOGITS = 9001 /* so that a thread takes several packs */
    };
    CrossEntropyArgs args = {normal(o, o->type, ROWS, LOGITS), .gradient_scale = 2};

    args.targets = random_ids(o, LOGITS, NO_TARGET);
    args.row_scores = operands_place(o, NULL, ROWS * sizeof(Score));
    args.total = operands_place(o, NULL, sizeof(Score));
    RUN_KERNEL(o, cross_entropy, &args);
    o->device->download(o->device, &o->score, args.total, sizeof(Score));
}

/* There are more pairs than a block has warps, and some answers are longer than a warp. */
static void preference(Operands *o)
{
    enum {
        PAIRS = 11
    };
    int32_t starts[2 * PAIRS + 1] = {0};
    float reference[2 * PAIRS];
    Score token_scores[2 * PAIRS * 40];
    PreferenceScore score;

    for (int i = 0; i < 2 * PAIRS; i++) {
        starts[i + 1] = starts[i] + 1 + i * 13 % 40;
        reference[i] = (float)(starts[i] - starts[i + 1]) * 3 + 9 * random_normal(2, i);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(token_scores); i++)
        token_scores[i] = (Score){3 + random_normal(3, i)};

    PreferenceArgs args = {operands_place(o, token_scores, sizeof token_scores),
                           operands_place(o, starts, sizeof starts),
                           operands_place(o, reference, sizeof reference),
                           PAIRS,
                           0.2,
                           .total = operands_place(o, NULL, sizeof(Score)),
                           .score = operands_place(o, NULL, sizeof score)};
    for (int is_ipo = 0; is_ipo < 2; is_ipo++) {
        args.is_ipo = is_ipo;
        args.logps = floats(o, 2 * PAIRS);
        args.factors = floats(o, starts[G_N_ELEMENTS(starts) - 1]);
        RUN_KERNEL(o, preference, &args);
    }
    o->device->download(o->device, &o->score, args.total, sizeof(Score));
    o->device->download(o->device, &score, args.score, sizeof score);
    for (int i = 0; i < N_PREFERENCE_METRICS; i++)
        o->score.correct += (i + 1) * fabs(score.of[i]);
}

static void scale_rows(Operands *o)
{
    RUN_KERNEL(o, scale_rows, &(ScaleRowsArgs){normal(o, o->type, TOKENS, VOCABULARY), floats(o, TOKENS)});
}

static void value_loss(Operands *o)
{
    enum {
        ROWS = 6,
        LABELS = 45 /* so that a thread takes several */
    };
    static const int32_t targets[ROWS] = {0, 0, NO_TARGET, NO_TARGET, 0, 0};
    float values[ROWS * LABELS];
    ValueLossArgs args = {{.targets = operands_place(o, targets, sizeof targets), .gradient_scale = 2}};

    for (int i = 0; i < ROWS * LABELS; i++)
        values[i] = (float)(i % 5) / 4;
    args.values = operands_place(o, values, sizeof values);
    args.rows.row_scores = operands_place(o, NULL, ROWS * sizeof(Score));
    args.rows.total = operands_place(o, NULL, sizeof(Score));
    for (args.loss = 0; args.loss <= LOSS_PAIRWISE; args.loss++)
        for (int labels = args.loss == LOSS_PAIRWISE ? 1 : LABELS; labels > 0; labels -= LABELS - 1) {
            args.rows.logits = normal(o, o->type, ROWS, labels);
            RUN_KERNEL(o, value_loss, &args);
        }
    o->device->download(o->device, &o->score, args.rows.total, sizeof(Score));
}

static void sum_squares(Operands *o)
{
    const float *values = floats(o, 70001);
    double *sum = operands_place(o, NULL, sizeof(double));

    RUN_KERNEL(o, sum_squares, (Floats[]){{values, 70001}, {values + 1, 7}}, 2, sum);
    o->device->download(o->device, &o->score.loss, sum, sizeof(double));
}

static BlockMoment zero_moment(Operands *o, int count)
{
    uint8_t *codes = operands_place(o, NULL, count);

    return (BlockMoment){codes, operands_place(o, NULL, (count / MOMENT_BLOCK + 1) * sizeof(float))};
}

/* The step is as large as the weights, so that a fault in it shows. */
static void adamw(Operands *o)
{
    enum {
        COUNT = 5003
    };
    AdamwArgs args = {.count = COUNT,
                      .gradient_scale = 0.7F,
                      .retention = 0.9F,
                      .step_size = 0.3F,
                      .deviation_scale = 3,
                      .avg_rate = 0.1F,
                      .avg_sq_rate = 0.01F,
                      .epsilon = 0.02F};

    args.weights = floats(o, COUNT);
    args.gradients = floats(o, COUNT);
    args.exp_avg = floats(o, COUNT);
    args.exp_avg_sq = floats(o, COUNT);
    args.rounded = o->type == TYPE_F32 ? (Matrix){0} : normal(o, o->type, 1, COUNT);
    o->device->zero(o->device, args.exp_avg_sq, COUNT * sizeof(float));
    for (int step = 0; step < 2; step++)
        RUN_KERNEL(o, adamw, &args, 1);

    /* The codes show in the next step's weights. */
    args.exp_avg = args.exp_avg_sq = NULL;
    args.avg_8bit = zero_moment(o, COUNT);
    args.avg_sq_8bit = zero_moment(o, COUNT);
    for (int step = 0; step < 3; step++) {
        args.gradients = floats(o, COUNT);
        RUN_KERNEL(o, adamw, &args, 1);
    }
}

const SelfTestCase self_test_cases[] = {
    {"copy", copy},
    {"fill_normal", fill_normal},
    {"dequantize", dequantize},
    {"embed", embed},
    {"embed_backward", embed_backward},
    {"mean_pool", mean_pool},
    {"mean_pool_backward", mean_pool_backward},
    {"matmul", matmul},
    {"column_sums", column_sums},
    {"add_dropout", add_dropout},
    {"layer_norm", layer_norm},
    {"layer_norm_backward", layer_norm_backward},
    {"activate", activate},
    {"activate_backward", activate_backward},
    {"rope", rope},
    {"head_norm", head_norm},
    {"head_norm_backward", head_norm_backward},
    {"attention", attention, .rounds_inside = true},
    {"attention_backward", attention_backward, .rounds_inside = true},
    {"cross_entropy", cross_entropy},
    {"value_loss", value_loss},
    {"preference", preference},
    {"scale_rows", scale_rows},
    {"sum_squares", sum_squares},
    {"adamw", adamw},
};
G_STATIC_ASSERT(G_N_ELEMENTS(self_test_cases) == N_SELF_TEST_CASES);
