#include "tests/unit/trainer/support/expected.h"

#include "trainer/device/scalar.h"

#define PADDING_TOKENS 3
#define NUDGE 1e-5

static void *owned(Expected *e, void *memory)
{
    g_ptr_array_add(e->memory, memory);
    return memory;
}

static Exact random_exact(Expected *e, int64_t rows, int64_t columns, RandomKey key)
{
    Exact m = {rows, columns, owned(e, g_new(double, rows *columns))};

    for (int64_t i = 0; i < elements(m); i++)
        m.values[i] = f16_widen(f16_round(bf16_widen(bf16_round(random_normal(key, i)))));
    return m;
}

Tokens tokens_at(Tokens tokens, const int32_t *arrays)
{
    int64_t count = tokens.rows.tokens;

    tokens.rows.starts = arrays;
    tokens.rows.row_of = arrays + count;
    tokens.rows.positions = arrays + 2 * count;
    tokens.ids = arrays + 3 * count;
    tokens.targets = arrays + 4 * count;
    return tokens;
}

static Tokens make_tokens(Expected *e, const int *lengths, int vocabulary)
{
    Rows rows = {.tokens = PADDING_TOKENS, .first = CASE_FIRST_ROW};

    for (; rows.count < MAX_CASE_ROWS && lengths[rows.count]; rows.count++) {
        rows.tokens += lengths[rows.count];
        rows.longest = MAX(rows.longest, lengths[rows.count]);
    }

    int32_t *arrays = owned(e, g_new0(int32_t, TOKEN_ARRAYS * rows.tokens));
    for (int64_t token = 0; token < rows.tokens; token++) {
        arrays[3 * rows.tokens + token] = (int32_t)(random_bits(1, token) % vocabulary);
        arrays[4 * rows.tokens + token] = token % 5 == 4 ? NO_TARGET : (int32_t)(random_bits(2, token) % vocabulary);
    }
    for (int row = 0; row < rows.count; row++) {
        arrays[row + 1] = arrays[row] + lengths[row];
        for (int i = 0; i < lengths[row]; i++) {
            arrays[rows.tokens + arrays[row] + i] = row;
            arrays[2 * rows.tokens + arrays[row] + i] = i;
        }
    }
    return tokens_at((Tokens){rows}, arrays);
}

/* The scalar whose gradients are checked. */
static double objective(const Expected *e)
{
    Exact result = e->operands.of->define(&e->operands);
    double sum = 0;

    for (int64_t i = 0; i < elements(result); i++)
        sum += result.values[i] * e->result_gradient.values[i];
    g_free(result.values);
    return sum;
}

static void probe_gradient(Expected *e, int operand)
{
    Exact x = e->operands.x[operand];

    for (int probe = 0; probe < PROBES; probe++) {
        int64_t at = probe == 0 ? 0 : probe == 1 ? elements(x) - 1 : random_bits(operand, probe) % elements(x);
        double value = x.values[at];

        x.values[at] = value + NUDGE;
        double above = objective(e);
        x.values[at] = value - NUDGE;
        e->gradients[operand][probe] = (above - objective(e)) / (2 * NUDGE);
        e->probes[operand][probe] = at;
        x.values[at] = value;
    }
}

int count_operands(const OpCase *c)
{
    int count = 0;

    while (count < MAX_OPERANDS && c->operands[count].kind != OPERAND_NONE)
        count++;
    return count;
}

void expected_init(Expected *e, const OpCase *c)
{
    ExactOperands *o = &e->operands;

    *e = (Expected){.operands.of = c, .memory = g_ptr_array_new_with_free_func(g_free)};
    o->queries = make_tokens(e, c->query_lengths, MAX(c->vocabulary, 1));
    o->keys = make_tokens(e, c->key_lengths, 1);
    for (int i = 0; i < count_operands(c); i++) {
        OperandShape shape = c->operands[i];
        const Tokens *tokens = shape.kind == OPERAND_KEY_TENSOR ? &o->keys : &o->queries;

        o->x[i] = random_exact(e, shape.rows ?: tokens->rows.tokens, shape.columns, random_derive(3, i));
    }
    e->result = c->define(o);
    owned(e, e->result.values);
    e->result_gradient = random_exact(e, e->result.rows, e->result.columns, 4);
    if (elements(e->result) == 1)
        e->result_gradient.values[0] = CASE_LOSS_SCALE;
    for (int i = 0; i < count_operands(c); i++)
        if (c->operands[i].kind != OPERAND_FROZEN)
            probe_gradient(e, i);
}

void expected_clear(Expected *e)
{
    g_ptr_array_unref(e->memory);
}
