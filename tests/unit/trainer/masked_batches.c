/* What a model is given for rows that mark their scored tokens, and how much room it needs. */
#include "tests/unit/trainer/data_scratch.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/loop/batcher.h"

/* A token is a letter, and a capital one is scored. A space stands between examples, and "|" between rows. */
static RowFile *write_rows(RowKind kind, const char *text)
{
    g_autoptr(RowWriter) writer = row_writer_new(in_scratch("a.rows"), kind, NULL);
    g_auto(GStrv) rows = g_strsplit(text, "|", -1);

    for (char **row = rows; *row; row++) {
        g_autofree int32_t *ids = g_new(int32_t, strlen(*row));
        g_autofree uint8_t *marks = g_new(uint8_t, strlen(*row));
        int length = 0;

        for (const char *at = *row; *at; at++) {
            ids[length] = (uint8_t)*at;
            marks[length] = at == *row || at[-1] == ' ' ? MARK_FIRST : g_ascii_isupper(*at);
            length += *at != ' ';
        }
        g_assert_true(row_writer_add(writer, (Row){ids, length, .marks = marks}, NULL));
    }
    g_assert_true(row_writer_finish(writer, NULL, NULL));
    return row_file_open(in_scratch("a.rows"), NULL);
}

/* Adds the place of the first example, the examples, and each scored token's input and target. */
static void show(GString *text, const Batch *batch)
{
    const Rows *rows = &batch->rows;

    g_string_append_printf(text, "%s%" G_GINT64_FORMAT ":", text->len ? "; " : "", rows->first);
    for (int at = 0; at < rows->starts[rows->count]; at++) {
        g_assert_cmpint(rows->positions[at], ==, at - rows->starts[rows->row_of[at]]);
        g_string_append_printf(text, "%s%c", rows->positions[at] ? "" : " ", batch->ids[at]);
    }
    g_string_append_c(text, ',');
    for (int i = 0; i < batch->n_scored; i++)
        if (batch->targets[i] != NO_TARGET)
            g_string_append_printf(text, " %c>%c", batch->ids[batch->scored_places[i]], batch->targets[i]);
}

static void assert_batches(const char *rows_text, int64_t capacity, const char *expected)
{
    g_autoptr(RowFile) file = write_rows(ROWS_MASKED, rows_text);
    g_autoptr(Device) device = cpu_device_open(1, NULL);
    g_autoptr(json_t) config = json_pack("{s:s}", "model_type", "gpt2");

    for (int pads = 0; pads < 2; pads++) {
        int64_t room = pads ? batch_padded_tokens(capacity) : capacity;
        g_autoptr(Batcher) batcher = batcher_new(device, &causal_lm_objective, config,
                                                 (BatchExtent){room, .gathers = true}, (BatchExtent){room}, pads, NULL);
        g_autoptr(GString) text = g_string_new(NULL);
        Selection rows = {.count = row_file_count(file)};

        for (int64_t left = batcher_count(batcher, file, rows, 2); left > 0; left--) {
            const Batch *batch = batcher_take(batcher, file, &rows, 2, 0);

            g_assert_true(!pads || batch->n_scored == batch_padded_tokens(batch->n_scored));
            show(text, batch);
        }
        g_assert_cmpstr(text->str, ==, expected);
    }
}

static void test_only_marked_tokens_are_targets(void)
{
    assert_batches("abCDefGh|iJ", 16, "0: abCDef i, b>C C>D f>G i>J");
}

static void test_examples_lie_apart(void)
{
    assert_batches("aBC dE|f gh iJ|kL mN", 16, "0: aB d i, a>B B>C d>E i>J; 3: k m, k>L m>N");
}

static void test_a_batch_too_large_takes_two_passes(void)
{
    assert_batches("abcdefghijK|lmnopqrstU", 16, "0: abcdefghij, j>K; 1: lmnopqrst, t>U");
}

static int64_t capacity_for(RowKind kind, int64_t max_length, int outlier, bool *may_accumulate)
{
    g_autoptr(GString) text = g_string_new(NULL);
    TrainSpec spec = {.args = {.do_train = true, .per_device_train_batch_size = 8}, .data.max_length = max_length};

    for (int row = 0; row < 1000; row++) {
        g_autofree char *tokens = g_strnfill(row ? 40 : outlier, 'A');

        g_string_append_printf(text, "%s%s", row ? "|" : "", tokens);
    }

    g_autoptr(RowFile) file = write_rows(kind, text->str);
    RowRoom room = batch_row_room(&spec, file, row_file_longest(file));

    *may_accumulate = batch_is_accumulated(&spec.args, room, 8, 1);
    return batch_capacity(&spec.args, room).rows;
}

static void test_room_follows_the_usual_batch(void)
{
    static const struct {
        RowKind kind;
        int max_length, outlier, capacity;
        bool may_accumulate;
    } cases[] = {
        {ROWS_MASKED, UNSET, 40, 320, false},
        {ROWS_MASKED, UNSET, 200, 496, true},
        {ROWS_MASKED, 4096, 4096, 4096, true},
        {ROWS_TEXT, UNSET, 1025, 1088, true},
        /* Runs of the first release had this much, and must split their batches as they did. */
        {ROWS_TEXT, UNSET, 1024, 8192, false},
        {ROWS_TEXT, 4096, 4096, 32768, false},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        bool may_accumulate;

        g_assert_cmpint(capacity_for(cases[i].kind, cases[i].max_length, cases[i].outlier, &may_accumulate), ==,
                        cases[i].capacity);
        g_assert_cmpint(may_accumulate, ==, cases[i].may_accumulate);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/masked/only-marked-tokens-are-targets", test_only_marked_tokens_are_targets);
    g_test_add_func("/masked/examples-lie-apart", test_examples_lie_apart);
    g_test_add_func("/masked/a-batch-too-large-takes-two-passes", test_a_batch_too_large_takes_two_passes);
    g_test_add_func("/masked/room-follows-the-usual-batch", test_room_follows_the_usual_batch);
    return g_test_run();
}
