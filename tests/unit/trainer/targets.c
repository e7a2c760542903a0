/* Which tokens are scored. */
#include "tests/unit/trainer/support/trial.h"

/* Every row is one letter and the end token, so that is all there is to learn. The batch's padding is never scored. */
static void test_an_end_token_that_also_pads_is_learned(void)
{
    g_autoptr(Trial) trial =
        trial_new(3, "{'model': {'config': {'n_embd': 8, 'n_layer': 1, 'n_head': 2, 'n_positions': 4}},"
                     " 'tokenizer': {'special_tokens': {'pad_token': '<|endoftext|>'}},"
                     " 'data': {'train': 'rows.txt', 'validation': 'rows.txt', 'text': '{text}<|endoftext|>'},"
                     " 'args': {'max_steps': 30, 'learning_rate': 0.1, 'eval_on_start': true}}");
    g_autofree char *rows = g_build_filename(trial->folder, "rows.txt", NULL);

    g_assert_true(g_file_set_contents(rows, "a\nb\nc\n", -1, NULL));
    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);

    assert_column(outcome->evaluations, "eval_accuracy", "0.0 1.0");

    const json_t *loss = json_object_get(json_array_get(outcome->evaluations, 1), "eval_loss");

    g_assert_true(json_is_number(loss));
    g_assert_cmpfloat(json_number_value(loss), <, 0.05);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/targets/an-end-token-that-also-pads-is-learned", test_an_end_token_that_also_pads_is_learned);
    return g_test_run();
}
