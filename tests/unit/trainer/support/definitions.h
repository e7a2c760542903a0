/* What the definitions of operations are written with. */
#pragma once

#include "tests/unit/trainer/support/exact_ops.h"

#define AT(m, row, column) (m).values[(row) * (m).columns + (column)]
#define FOR_ENTRIES(row, column, m)                  \
    for (int64_t row = 0; (row) < (m).rows; (row)++) \
        for (int64_t column = 0; (column) < (m).columns; (column)++)

static inline Exact exact_zeros(int64_t rows, int64_t columns)
{
    return (Exact){rows, columns, g_new0(double, rows *columns)};
}

static inline bool has_operand(const OpCase *c, int index)
{
    return c->operands[index].kind != OPERAND_NONE;
}

/* The first site of a pass, for one token. */
static inline Dropout token_dropout(const OpCase *c, int64_t row, int64_t position)
{
    Dropout site = dropout_at(random_derive(CASE_DROPOUT_KEY, 0), c->dropout);

    return dropout_within(dropout_within(site, CASE_FIRST_ROW + row), position);
}

#define BUCKETS 7 /* of the cases with a bias */

Tensor *run_attend(Tape *t, DeviceOperands *o);
Exact define_attend(const ExactOperands *o);
Tensor *run_self_attention(Tape *t, DeviceOperands *o);
Exact define_self_attention(const ExactOperands *o);
