#include "trainer/data/row_output.h"

const char *const drop_reason_names[N_DROP_REASONS] = {
    [DROP_BLANK] = "blank",       [DROP_NULL] = "null",     [DROP_NO_TARGET] = "no_target",
    [DROP_NO_LABEL] = "no_label", [DROP_HEADER] = "header", [DROP_VALIDATION] = "validation",
    [DROP_MAX_ROWS] = "max_rows",
};

CODEC(row_summary_codec, RowSummary,
      MEMBERS(EMBEDDED(RowSummary, data, &data_summary_codec), REQUIRED(RowSummary, rows),
              REQUIRED(RowSummary, longest_row), OPTIONAL(RowSummary, ended_targets, .absent = UNSET),
              OPTIONAL(RowSummary, assumed_header)));

int64_t row_summary_dropped(const RowSummary *summary, DropReason reason)
{
    return json_get_int(summary->data.rows_dropped, drop_reason_names[reason]);
}

struct RowOutput {
    RowWriter *writer;
    RowKind kind;
    size_t block_length;
    int32_t end_of_text;

    GArray *block;             /* int32_t: packed tokens that do not fill a row yet */
    bool has_packed, ends_row; /* whether anything has been packed, and whether the last of it was a row */

    RowCounts counts;
    int64_t rows, tokens, targets, ended;
    int longest_row;
    GArray *label_rows; /* int64_t, by label */
};

RowOutput *row_output_new(const char *path, RowKind kind, int block_length, int32_t end_of_text, GError **error)
{
    RowOutput output = {row_writer_new(path, kind, error), kind, block_length, end_of_text};

    if (!output.writer)
        return NULL;
    output.block = g_array_new(false, false, sizeof(int32_t));
    output.label_rows = g_array_new(false, true, sizeof(int64_t));
    return g_memdup2(&output, sizeof output);
}

void row_output_free(RowOutput *output)
{
    if (!output)
        return;
    row_writer_free(output->writer);
    g_array_unref(output->block);
    g_array_unref(output->label_rows);
    g_free(output);
}

RowCounts *row_output_counts(RowOutput *output)
{
    return &output->counts;
}

static bool write_row(RowOutput *output, Row row, GError **error)
{
    output->rows++;
    output->tokens += row.length;
    output->targets += row_targets(output->kind, row);
    output->ended += row.ids[row.length - 1] == output->end_of_text;
    output->longest_row = MAX(output->longest_row, row_extent(output->kind, row));
    if ((guint)row.label >= output->label_rows->len)
        g_array_set_size(output->label_rows, row.label + 1);
    g_array_index(output->label_rows, int64_t, row.label)++;
    return row_writer_add(output->writer, row, error);
}

/* A last block of one token has no target. */
static bool write_block(RowOutput *output, GError **error)
{
    GArray *block = output->block;
    bool written = block->len < 2 || write_row(output, (Row){(const int32_t *)block->data, (int)block->len}, error);

    g_array_set_size(block, 0);
    return written;
}

static bool pack(RowOutput *output, const int32_t *ids, size_t count, GError **error)
{
    for (size_t done = 0; done < count;) {
        size_t run = MIN(count - done, output->block_length - output->block->len);

        g_array_append_vals(output->block, ids + done, run);
        done += run;
        if (output->block->len == output->block_length && !write_block(output, error))
            return false;
    }
    return true;
}

/* The end token stands between a row and its neighbours. Running text just runs on. */
static bool pack_joined(RowOutput *output, const int32_t *ids, size_t count, bool is_row, GError **error)
{
    if (count == 0)
        return true;

    bool needs_end = output->has_packed && (is_row || output->ends_row);

    output->has_packed = true;
    output->ends_row = is_row;
    return (!needs_end || pack(output, &output->end_of_text, 1, error)) && pack(output, ids, count, error);
}

bool row_output_add(RowOutput *output, Piece piece, const int32_t *ids, GError **error)
{
    if (piece.kind == PIECE_NO_TARGET) {
        output->counts.dropped[DROP_NO_TARGET]++;
        return true;
    }
    output->counts.kept += piece.kind != PIECE_STRETCH;
    output->counts.truncated += piece.kind == PIECE_TRUNCATED_ROW;
    return output->block_length ? pack_joined(output, ids, piece.length, piece.kind == PIECE_ROW, error)
                                : write_row(output, (Row){ids, piece.length, piece.split, piece.label}, error);
}

static void summarize_counts(const RowCounts *counts, DataSummary *data)
{
    int64_t accounted = counts->kept;

    data->rows_read = counts->read;
    data->rows_kept = counts->kept;
    data->rows_truncated = counts->truncated;
    data->rows_dropped = json_object();
    for (DropReason reason = 0; reason < N_DROP_REASONS; reason++) {
        if (counts->dropped[reason] > 0)
            json_object_set_new(data->rows_dropped, drop_reason_names[reason], json_integer(counts->dropped[reason]));
        accounted += counts->dropped[reason];
    }
    g_assert(accounted == counts->read);
}

static void summarize_labels(const GArray *label_rows, const Labels *labels, DataSummary *data)
{
    data->labels = g_strdupv(labels_names(labels));
    for (char **name = data->labels; *name; name++)
        g_array_append_vals(data->label_rows, &(int64_t){0}, 1);
    for (guint label = 0; label < label_rows->len; label++)
        g_array_index(data->label_rows, int64_t, labels_classes(labels)[label]) =
            g_array_index(label_rows, int64_t, label);
}

RowSummary *row_output_finish(RowOutput *output, const Labels *labels, GError **error)
{
    if (!write_block(output, error) ||
        !row_writer_finish(output->writer, labels ? labels_classes(labels) : NULL, error))
        return NULL;

    RowSummary *summary = codec_new(&row_summary_codec);

    summarize_counts(&output->counts, &summary->data);
    summary->data.tokens = output->tokens;
    summary->rows = output->rows;
    summary->longest_row = output->longest_row;
    if (labels) {
        summarize_labels(output->label_rows, labels, &summary->data);
    } else if (output->kind != ROWS_TEXT) {
        summary->data.target_tokens = output->targets;
        summary->ended_targets = output->ended;
    }
    return summary;
}
