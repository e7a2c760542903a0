#include "trainer/prepare/examples.h"

#include "syncset/base/file_set.h"
#include "syncset/protocol/input_names.h"
#include "trainer/model/families/labels.h"
#include "trainer/tokenizer/decoder.h"

/* A decoder leaves out special tokens, so this one is told that there are none. */
static Decoder *open_decoder(const Plan *plan, const char *blob_folder, GError **error)
{
    g_autofree char *path = g_build_filename(blob_folder, file_set_get(plan->inputs, INPUT_TOKENIZER).checksum, NULL);
    g_autoptr(json_t) definition = json_read_file(path, error);
    json_t *added;
    size_t index;

    json_array_foreach (json_object_get(definition, "added_tokens"), index, added) {
        if (json_get_bool(added, "special"))
            json_object_set_new(added, "normalized", json_false());
        json_object_set_new(added, "special", json_false());
    }
    return definition ? decoder_new(definition, error) : NULL;
}

static GString *decode(Decoder *decoder, const int32_t *ids, int count)
{
    GString *text = g_string_new(NULL);

    for (int i = 0; i < count; i++)
        decoder_add(decoder, ids[i], text);
    decoder_finish(decoder, text);
    return text;
}

/* A span cannot be decoded alone: it could lose its leading space, or begin within a character. */
static size_t bytes_before(Decoder *decoder, const int32_t *ids, int count, const GString *whole)
{
    g_autoptr(GString) start = decode(decoder, ids, count);
    size_t bytes = 0;

    while (bytes < MIN(start->len, whole->len) && start->str[bytes] == whole->str[bytes])
        bytes++;
    while (bytes > 0 && (whole->str[bytes] & 0xc0) == 0x80)
        bytes--;
    return bytes;
}

static void span_free(void *span)
{
    g_string_free(span, true);
}

static GPtrArray *decode_spans(Decoder *decoder, RowKind kind, Row row)
{
    GPtrArray *spans = g_ptr_array_new_with_free_func(span_free);

    if (kind == ROWS_TRANSLATED) {
        g_ptr_array_add(spans, decode(decoder, row.ids, row.split));
        g_ptr_array_add(spans, decode(decoder, row.ids + row.split, row.length - row.split));
        return spans;
    }

    g_autoptr(GString) whole = decode(decoder, row.ids, row.length);
    size_t start = 0;

    for (int i = 1; i <= row.length; i++) {
        if (i < row.length && row_is_scored(kind, row, i) == row_is_scored(kind, row, i - 1))
            continue;

        size_t end = bytes_before(decoder, row.ids, i, whole);

        end = MAX(end, start);
        g_ptr_array_add(spans, g_string_new_len(whole->str + start, (gssize)(end - start)));
        start = end;
    }
    return spans;
}

static char *name_label(GStrv names, int32_t label)
{
    return names ? g_strdup(names[label]) : g_strdup_printf("%d", label);
}

/* Lists a row's scores, or the labels that it has. */
static char *describe_values(const json_t *config, GStrv names, Row row)
{
    bool are_scores = model_problem_type(config) == PROBLEM_REGRESSION;
    int32_t count = (int32_t)model_label_count(config);
    g_autofree float *values = g_new(float, count);
    GString *text = g_string_new(NULL);

    row_spread_values(row, values, count);
    for (int32_t i = 0; i < count; i++) {
        g_autofree char *name = name_label(names, i);
        const char *comma = text->len ? ", " : "";

        if (are_scores)
            g_string_append_printf(text, "%s%g", comma, values[i]);
        else if (values[i] != 0)
            g_string_append_printf(text, values[i] == 1 ? "%s%s" : "%s%s (%g)", comma, name, values[i]);
    }
    return g_string_free(text, false);
}

static void example_free(void *data)
{
    g_autofree DecodedExample *example = data;

    g_ptr_array_unref(example->spans);
    g_free(example->label);
}

DecodedExamples *decode_examples(const Plan *plan, const char *blob_folder, int count, GError **error)
{
    bool trains = json_object_get(plan->inputs, INPUT_TRAIN);
    const char *set = trains ? NULL : json_object_iter_key(json_object_iter(plan->validation_rows));
    g_autofree char *input = trains ? g_strdup(INPUT_TRAIN) : g_strconcat(INPUT_VALIDATION "/", set, ".rows", NULL);
    g_autofree char *path = g_build_filename(blob_folder, file_set_get(plan->inputs, input).checksum, NULL);
    g_autoptr(Decoder) decoder = open_decoder(plan, blob_folder, error);
    RowFile *file = decoder ? row_file_open(path, error) : NULL;

    if (!file)
        return NULL;

    GPtrArray *examples = g_ptr_array_new_with_free_func(example_free);
    RowKind kind = row_file_kind(file);
    g_auto(GStrv) labels = model_label_names(plan->config);

    int64_t most = kind == ROWS_PAIRED ? 2 * (int64_t)count : count;

    for (int64_t row = 0; row < row_file_count(file) && examples->len < most; row++) {
        for (Row rest = row_file_row(file, row); rest.length > 0 && examples->len < most;) {
            Row tokens = row_take_example(&rest);

            g_ptr_array_add(examples, NEW(DecodedExample, kind, row, tokens, decode_spans(decoder, kind, tokens),
                                          kind == ROWS_LABELLED ? name_label(labels, tokens.label)
                                          : kind == ROWS_VALUED ? describe_values(plan->config, labels, tokens)
                                                                : NULL,
                                          kind != ROWS_PAIRED ? NULL
                                          : rest.length       ? "chosen"
                                                              : "rejected"));
        }
    }
    return NEW(DecodedExamples, file, g_strdup(set), examples);
}

void decoded_examples_free(DecodedExamples *decoded)
{
    g_ptr_array_unref(decoded->examples);
    row_file_close(decoded->file);
    g_free(decoded->set);
    g_free(decoded);
}
