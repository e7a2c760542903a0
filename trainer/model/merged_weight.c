#include "trainer/model/merged_weight.h"

#include "trainer/ops/quantized.h"

struct MergedWeight {
    const Origin *origin;
    Device *host;
    const Weight *weight;
    Matrix a, b, trained_rows; /* Each is without data if the weight has none. `b` is scaled. */
    float *words;              /* NULL unless the weight is quantized */
};

static bool read_whole(const MergedWeight *merged, const Weight *weight, Matrix *whole, GError **error)
{
    if (!weight)
        return true;
    *whole = matrix_dense(g_new(float, weight_elements(weight)), TYPE_F32, weight->rows, weight->columns);
    return origin_read(merged->origin, merged->host, weight, 0, weight->rows, whole->data, error);
}

MergedWeight *merged_weight_open(const Origin *origin, Device *host, const Weight *weight, GError **error)
{
    g_autoptr(MergedWeight) merged = NEW(MergedWeight, origin, host, weight);

    if (!read_whole(merged, weight->low_rank.a, &merged->a, error) ||
        !read_whole(merged, weight->low_rank.b, &merged->b, error) ||
        !read_whole(merged, weight->trained_rows.values, &merged->trained_rows, error))
        return NULL;
    if (weight->quantization && !(merged->words = origin_quantize(origin, host, weight, error)))
        return NULL;
    for (int64_t i = 0; i < merged->b.rows * merged->b.columns; i++)
        ((float *)merged->b.data)[i] *= weight->low_rank.scale;
    return g_steal_pointer(&merged);
}

void merged_weight_free(MergedWeight *merged)
{
    g_free(merged->a.data);
    g_free(merged->b.data);
    g_free(merged->trained_rows.data);
    g_free(merged->words);
    g_free(merged);
}

static void dequantize_rows(const MergedWeight *merged, int64_t first_row, Matrix rows)
{
    Device *host = merged->host;
    Quantized whole = quantized_view(merged->weight, merged->words);

    if (!is_quantized_transposed(merged->weight)) {
        host->kernels->dequantize(host, &(DequantizeArgs){quantized_from(whole, first_row, 0), rows});
        return;
    }

    g_autofree float *by_output = g_new(float, rows.rows *rows.columns);
    host->kernels->dequantize(host, &(DequantizeArgs){quantized_from(whole, 0, first_row),
                                                      matrix_dense(by_output, TYPE_F32, rows.columns, rows.rows)});
    transpose_floats(rows.columns, rows.rows, by_output, rows.data);
}

/* w += b a, or its transpose, for the rows of w that start at `first_row`. */
static void add_low_rank(const MergedWeight *merged, int64_t first_row, Matrix rows)
{
    Device *host = merged->host;
    Matrix a = merged->a, b = merged->b;

    rows.accumulate = true;
    if (merged->weight->role == ROLE_LINEAR_OUT_IN)
        host->kernels->matmul(host, &(MatmulArgs){matrix_rows(b, first_row, rows.rows), a, rows});
    else
        host->kernels->matmul(host, &(MatmulArgs){matrix_columns(a, first_row, rows.rows), b, rows, true, true});
}

bool merged_weight_read(const MergedWeight *merged, int64_t first_row, int64_t rows, float *values, GError **error)
{
    const Weight *weight = merged->weight;
    Matrix part = matrix_dense(values, TYPE_F32, rows, weight->columns);

    if (merged->words)
        dequantize_rows(merged, first_row, part);
    else if (!origin_read(merged->origin, merged->host, weight, first_row, rows, values, error))
        return false;
    if (merged->a.data)
        add_low_rank(merged, first_row, part);
    for (int64_t i = 0; i < merged->trained_rows.rows; i++) {
        int64_t row = weight->trained_rows.ids[i] - first_row;

        if (row >= 0 && row < rows)
            memcpy(matrix_at(&part, row, 0), matrix_at(&merged->trained_rows, i, 0), part.columns * sizeof(float));
    }
    return merged->host->check(merged->host, error);
}
