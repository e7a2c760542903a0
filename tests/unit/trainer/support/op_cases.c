#include "tests/unit/trainer/support/op_cases.h"

#include "tests/unit/trainer/support/expected.h"

/* What one pass gave. */
typedef struct {
    Exact result, gradients[MAX_OPERANDS];
} Outcome;

static void outcome_clear(Outcome *outcome)
{
    g_free(outcome->result.values);
    for (int i = 0; i < MAX_OPERANDS; i++)
        g_free(outcome->gradients[i].values);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Outcome, outcome_clear)

/* A case on a subject. */
typedef struct {
    const Expected *expected;
    const Subject *subject;
    Tape *tape;
    DeviceOperands operands;
    Score *score;
    Outcome outcome; /* of the pass under way */
} Run;

static bool is_weight(OperandShape operand)
{
    return operand.kind == OPERAND_WEIGHT || operand.kind == OPERAND_FROZEN;
}

static void leaf_backward(Tape *tape, TapeNode *node)
{
    Run *run = tape->pass.hooks.context;

    for (int i = 0; tape->device && i < MAX_OPERANDS; i++)
        if (run->operands.tensors[i] == &node->output)
            run->outcome.gradients[i] = download_exact(tape->device, node->output.gradient);
}

static void record_leaves(Run *run)
{
    const ExactOperands *exact = &run->expected->operands;
    Tape *tape = run->tape;

    tape->first_trained_node = 0;
    for (int i = 0; i < count_operands(exact->of); i++) {
        OperandKind kind = exact->of->operands[i].kind;

        if (is_weight(exact->of->operands[i]))
            continue;

        NumberType type = kind == OPERAND_F32_TENSOR ? TYPE_F32 : tape->compute_type;
        Tensor *leaf = &tape_record(tape, leaf_backward, type, exact->x[i].rows, exact->x[i].columns, NULL)->output;
        leaf->rows = kind == OPERAND_KEY_TENSOR ? &run->operands.keys.rows : &run->operands.queries.rows;
        run->operands.tensors[i] = leaf;
        if (tape->device)
            upload_exact(tape->device, leaf->value, exact->x[i]);
    }
}

static Exact download_loss(const Run *run)
{
    Score score;

    run->tape->device->download(run->tape->device, &score, run->score, sizeof score);
    return (Exact){1, 1, g_memdup2(&score.loss, sizeof score.loss)};
}

/* Empty while the tape only measures. */
static Outcome run_pass(Run *run)
{
    const OpCase *c = run->operands.of;
    Tape *tape = run->tape;
    Device *device = tape->device;

    run->outcome = (Outcome){0};
    if (device) {
        poison(device, tape->arena, tape->arena_bytes);
        device->zero(device, run->score, sizeof(Score));
    }
    tape_begin(tape, (Pass){true, CASE_DROPOUT_KEY, CASE_LOSS_SCALE, run->score, .hooks.context = run});
    record_leaves(run);

    Tensor *result = c->run(tape, &run->operands);
    if (result)
        tensor_gradient(tape, result);
    if (device)
        run->outcome.result = result ? download_exact(device, result->value) : download_loss(run);
    if (device && result)
        upload_exact(device, result->gradient, run->expected->result_gradient);
    tape_backward(tape);
    for (int i = 0; device && i < MAX_OPERANDS; i++)
        if (c->operands[i].kind == OPERAND_WEIGHT)
            run->outcome.gradients[i] = download_exact(device, run->operands.weights[i].gradient);
    return run->outcome;
}

static Outcome run_first_pass(Run *run)
{
    for (int i = 0; i < MAX_OPERANDS; i++)
        run->operands.weights[i].gradient.accumulate = false;
    return run_pass(run);
}

static void compare(const Run *run, const char *part, Exact actual, Exact wanted, double tolerance)
{
    g_autofree char *what = g_strdup_printf("%s in %s, %s", run->subject->name, type_name(run->subject->type), part);

    g_assert(actual.values && elements(actual) == elements(wanted));
    assert_close(what, actual.values, wanted.values, elements(wanted), tolerance);
}

static void compare_outcomes(const Run *run, const char *with, const Outcome *actual, const Outcome *wanted,
                             double tolerance)
{
    compare(run, with, actual->result, wanted->result, tolerance);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        g_autofree char *part = g_strdup_printf("gradient %d %s", i, with);

        if (wanted->gradients[i].values)
            compare(run, part, actual->gradients[i], wanted->gradients[i], tolerance);
    }
}

static void compare_with_definition(const Run *run, const Outcome *outcome, int passes)
{
    const Expected *expected = run->expected;
    const OpCase *c = expected->operands.of;
    double tolerance = tolerance_of(run->subject->type);

    compare(run, "result", outcome->result, expected->result, tolerance);
    for (int i = 0; i < count_operands(c); i++) {
        g_autofree char *part = g_strdup_printf("probes of gradient %d after %d passes", i, passes);
        double probed[PROBES];

        if (c->operands[i].kind == OPERAND_FROZEN)
            continue;
        g_assert(outcome->gradients[i].values);
        for (int probe = 0; probe < PROBES; probe++)
            probed[probe] =
                outcome->gradients[i].values[expected->probes[i][probe]] / (is_weight(c->operands[i]) ? passes : 1);
        compare(run, part, (Exact){1, PROBES, probed}, (Exact){1, PROBES, (double *)expected->gradients[i]}, tolerance);
    }
}

static Tokens upload_tokens(Workbench *bench, Tokens tokens)
{
    return tokens_at(tokens,
                     workbench_copy(bench, tokens.rows.starts, TOKEN_ARRAYS * tokens.rows.tokens * sizeof(int32_t)));
}

static Weight upload_weight(Workbench *bench, Exact x, NumberType type, bool is_frozen)
{
    Weight weight = {.rows = x.rows, .columns = x.columns, .is_frozen = is_frozen};

    weight.values[TYPE_F32] = upload_exact(bench->device, workbench_matrix(bench, TYPE_F32, x.rows, x.columns), x);
    weight.values[type] = upload_exact(bench->device, workbench_matrix(bench, type, x.rows, x.columns), x);
    if (!is_frozen)
        weight.gradient = workbench_matrix(bench, TYPE_F32, x.rows, x.columns);
    return weight;
}

/* `peer` is the outcome of the first subject; if it is empty, this one's is put there. */
static void run_case(const Expected *expected, const Subject *subject, Outcome *peer)
{
    const ExactOperands *exact = &expected->operands;
    g_auto(Workbench) bench = workbench_open(subject->device);
    g_autoptr(Tape) tape = tape_new(subject->type, MAX(exact->queries.rows.tokens, exact->keys.rows.tokens));
    Run run = {expected, subject, tape, {exact->of}, workbench_take(&bench, sizeof(Score))};

    run.operands.queries = upload_tokens(&bench, exact->queries);
    run.operands.keys = upload_tokens(&bench, exact->keys);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (is_weight(exact->of->operands[i]))
            run.operands.weights[i] =
                upload_weight(&bench, exact->x[i], subject->type, exact->of->operands[i].kind == OPERAND_FROZEN);
    run_pass(&run);
    g_assert_true(tape_attach(tape, subject->device, NULL));

    g_auto(Outcome) first = run_first_pass(&run);
    compare_with_definition(&run, &first, 1);

    /* It adds to the weights' gradients, as a second micro-batch does. */
    g_auto(Outcome) second = run_pass(&run);
    compare_with_definition(&run, &second, 2);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (is_weight(exact->of->operands[i]))
            g_clear_pointer(&second.gradients[i].values, g_free);
    compare_outcomes(&run, "against the pass before", &first, &second, 0);

    if (peer->result.values) {
        compare_outcomes(&run, "against the first subject", &first, peer, tolerance_of(subject->type));
    } else {
        *peer = first;
        first = (Outcome){0};
    }
}

typedef struct {
    const OpCase *op;
    const KernelCase *kernel;
    const Subject *subjects;
    size_t count;
} Test;

static void test_op(const void *data)
{
    const Test *test = data;
    g_auto(Outcome) peer = {0};
    g_auto(Expected) expected;

    expected_init(&expected, test->op);
    for (size_t i = 0; i < test->count; i++)
        run_case(&expected, &test->subjects[i], &peer);
}

static void test_kernel(const void *data)
{
    const Test *test = data;

    for (size_t i = 0; i < test->count && !g_test_failed(); i++) {
        g_auto(Workbench) bench = workbench_open(test->subjects[i].device);

        g_test_message("%s in %s", test->subjects[i].name, type_name(test->subjects[i].type));
        test->kernel->check(&bench, test->subjects[i].type);
    }
}

static void add_test(const char *prefix, const char *name, Test test, GTestDataFunc function)
{
    g_autofree char *path = g_strconcat(prefix, "/", name, NULL);

    g_test_add_data_func_full(path, g_memdup2(&test, sizeof test), function, g_free);
}

void add_op_cases(const char *prefix, const Subject *subjects, size_t count)
{
    for (size_t i = 0; i < n_op_cases; i++)
        add_test(prefix, op_cases[i].name, (Test){&op_cases[i], NULL, subjects, count}, test_op);
    for (size_t i = 0; i < n_kernel_cases; i++)
        add_test(prefix, kernel_cases[i].name, (Test){NULL, &kernel_cases[i], subjects, count}, test_kernel);
}
