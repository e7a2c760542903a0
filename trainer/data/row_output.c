#include "trainer/data/row_output.h"

const char *const drop_reason_names[N_DROP_REASONS] = {
    [DROP_BLANK] = "blank",           [DROP_NULL] = "null",
    [DROP_NO_TARGET] = "no_target",   [DROP_LONG_PROMPT] = "long_prompt",
    [DROP_NO_LABEL] = "no_label",     [DROP_HEADER] = "header",
    [DROP_VALIDATION] = "validation", [DROP_MAX_ROWS] = "max_rows",
};

static CODEC(row_origin_codec, RowOrigin,
             MEMBERS(REQUIRED(RowOrigin, source), REQUIRED(RowOrigin, line), REQUIRED(RowOrigin, record)));

static CODEC(noted_row_codec, NotedRow,
             MEMBERS(OPTIONAL(NotedRow, what), EMBEDDED(NotedRow, origin, &row_origin_codec),
                     REQUIRED(NotedRow, tokens)));

CODEC(row_summary_codec, RowSummary,
      MEMBERS(EMBEDDED(RowSummary, data, &data_summary_codec), REQUIRED(RowSummary, rows),
              REQUIRED(RowSummary, longest_row), REQUIRED(RowSummary, blank_lines),
              REQUIRED(RowSummary, unknown_targets), REQUIRED(RowSummary, has_plain_text),
              REQUIRED(RowSummary, lacking_rows), REQUIRED(RowSummary, ended_rows),
              REQUIRED(RowSummary, first_rows, .of = &noted_row_codec),
              REQUIRED(RowSummary, longest_rows, .of = &noted_row_codec), OPTIONAL(RowSummary, assumed_header),
              OPTIONAL(RowSummary, column_beside_text), REQUIRED(RowSummary, has_conversations),
              REQUIRED(RowSummary, changes)));

int64_t row_summary_dropped(const RowSummary *summary, DropReason reason)
{
    return json_get_int(summary->data.rows_dropped, drop_reason_names[reason]);
}

const RowOrigin *row_summary_first(const RowSummary *summary, const char *what)
{
    FOR_EACH (NotedRow, row, summary->first_rows)
        if (g_strcmp0(row->what, what) == 0)
            return &row->origin;
    return NULL;
}

struct RowOutput {
    RowWriter *writer;
    Packing packing;
    char *path;
    Packer *packer;

    RowCounts counts;
    RowSummary *summary; /* so far */
    int64_t targets;
    bool has_prompts;
    GArray *label_rows; /* int64_t, by label */
};

static bool write_row(Row row, void *data, GError **error)
{
    RowOutput *output = data;
    RowSummary *summary = output->summary;
    RowKind kind = output->packing.kind;

    summary->rows++;
    summary->data.tokens += row.length;
    summary->longest_row = MAX(summary->longest_row, row_extent(kind, row));
    output->targets += row_scored_tokens(kind, row);
    if (kind == ROWS_VALUED)
        return row_writer_add(output->writer, row, error);
    if ((guint)row.label >= output->label_rows->len)
        g_array_set_size(output->label_rows, row.label + 1);
    g_array_index(output->label_rows, int64_t, row.label)++;
    return row_writer_add(output->writer, row, error);
}

RowOutput *row_output_new(const char *path, Packing packing, GError **error)
{
    RowWriter *writer = row_writer_new(path, packing.kind, error);

    if (!writer)
        return NULL;

    RowOutput *output = NEW(RowOutput, writer, packing, g_strdup(path), .summary = codec_new(&row_summary_codec),
                            .label_rows = g_array_new(false, true, sizeof(int64_t)));

    output->packer = packer_new(packing, write_row, output);
    return output;
}

void row_output_free(RowOutput *output)
{
    if (!output)
        return;
    row_writer_free(output->writer);
    g_free(output->path);
    packer_free(output->packer);
    row_summary_free(output->summary);
    g_array_unref(output->label_rows);
    g_free(output);
}

RowCounts *row_output_counts(RowOutput *output)
{
    return &output->counts;
}

static void note_if_first(RowOutput *output, const char *what, Piece piece)
{
    if (!row_summary_first(output->summary, what))
        g_ptr_array_add(output->summary->first_rows, NEW(NotedRow, g_strdup(what), piece.origin));
}

/* An example that fits in a block sets no size: the block does. */
static void note_if_long(RowOutput *output, Piece piece)
{
    GPtrArray *longest = output->summary->longest_rows;
    int tokens = row_extent(output->packing.kind, (Row){NULL, piece.length, piece.split});
    guint place = longest->len;

    if (output->packing.block_length && (piece.kind != PIECE_ROW || tokens <= output->packing.block_length))
        return;
    while (place > 0 && ((NotedRow *)longest->pdata[place - 1])->tokens < tokens)
        place--;
    if (place < N_LONGEST_ROWS)
        g_ptr_array_insert(longest, (int)place, NEW(NotedRow, NULL, piece.origin, tokens));
    if (longest->len > N_LONGEST_ROWS)
        g_free(g_ptr_array_steal_index(longest, N_LONGEST_ROWS));
}

bool row_output_add(RowOutput *output, Piece piece, const int32_t *ids, GError **error)
{
    if (piece.kind == PIECE_DROPPED) {
        output->counts.dropped[piece.reason]++;
        note_if_first(output, drop_reason_names[piece.reason], piece);
        return true;
    }
    if (!piece.is_repeat) {
        output->counts.kept += piece.kind != PIECE_STRETCH;
        output->counts.truncated += piece.is_cut;
        output->summary->lacking_rows += piece.lacks_text;
        note_if_long(output, piece);
    }
    if (piece.is_cut)
        note_if_first(output, FIRST_CUT, piece);
    if (piece.lacks_text)
        note_if_first(output, FIRST_LACKING, piece);
    if (piece.unknown)
        note_if_first(output, FIRST_UNKNOWN, piece);
    output->summary->data.unknown_tokens += piece.unknown;
    output->summary->unknown_targets += piece.unknown_targets;
    output->summary->ended_rows += piece.length > 0 && ids[piece.length - 1] == output->packing.end_of_text;
    output->summary->has_plain_text |= piece.kind == PIECE_TEXT;
    output->has_prompts |= piece.kind == PIECE_ROW;
    return packer_add(output->packer, piece, ids, error);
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

/* Which labels a row has is known only in the finished file. */
static bool count_valued_rows(const char *path, GArray *label_rows, GError **error)
{
    g_autoptr(RowFile) file = row_file_open(path, error);

    for (int64_t i = 0; file && i < row_file_count(file); i++) {
        Row row = row_file_row(file, i);

        for (const LabelValue *v = row.values; v < row.values + row.label; v++)
            g_array_index(label_rows, int64_t, v->label)++;
    }
    return file != NULL;
}

RowSummary *row_output_finish(RowOutput *output, const Labels *labels, GError **error)
{
    RowSummary *summary = output->summary;

    row_writer_take_values(output->writer, labels ? labels_values(labels) : NULL);
    if (!packer_finish(output->packer, error) ||
        !row_writer_finish(output->writer, labels ? labels_classes(labels) : NULL, error))
        return NULL;
    summarize_counts(&output->counts, &summary->data);
    summary->blank_lines = output->counts.blank_lines;
    if (labels)
        summarize_labels(output->label_rows, labels, &summary->data);
    else if (output->has_prompts)
        summary->data.target_tokens = output->targets;
    if (output->packing.kind == ROWS_VALUED && !count_valued_rows(output->path, summary->data.label_rows, error))
        return NULL;
    return g_steal_pointer(&output->summary);
}
