#include "syncset/run/tensorboard.h"

#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "syncset/run/commit_task.h"
#include "syncset/run/metrics.h"
#include "syncset/run/tfevents.h"
#include "tests/unit/test_folder.h"

static void assert_bytes(const char *figures, const char *hex)
{
    g_autofree char *text = g_strdelimit(g_strdup_printf("{'time': 1700000000.25, %s}", figures ?: ""), "'", '"');
    g_autoptr(json_t) json = json_loads(text, 0, NULL);
    MetricRecord record;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(GString) found = g_string_new(NULL);

    if (metric_record_decode(json, &record))
        tfevents_add_record(bytes, &record);
    else
        tfevents_add_header(bytes, 1700000000.25);
    for (guint i = 0; i < bytes->len; i++)
        g_string_append_printf(found, "%02x", bytes->data[i]);
    g_assert_cmpstr(found->str, ==, hex);
}

/* As TensorBoard's RecordWriter wrote the same events. */
static void test_known_bytes(void)
{
    assert_bytes(NULL, "1800000000000000a37f4b220900001040fc54d9411a0d627261696e2e4576656e743a32338d2fe9");
    assert_bytes("'step': 300, 'epoch': 0.5, 'loss': 2.5, 'learning_rate': 5e-5, 'grad_norm': null, "
                 "'tokens_per_second': 1000, 'loss_scale': 65536",
                 "a300000000000000b3c7bf2e0900001040fc54d94110ac022a94010a110a0a747261696e2f6c6f737315000020400a160a0f"
                 "747261696e2f677261645f6e6f726d150000c07f0a1a0a13747261696e2f6c6561726e696e675f726174651517b751380a12"
                 "0a0b747261696e2f65706f6368150000003f0a1e0a17747261696e2f746f6b656e735f7065725f7365636f6e641500007a44"
                 "0a170a10747261696e2f6c6f73735f7363616c65150000804771cb3744");
    assert_bytes("'step': 0, 'epoch': 0, 'eval_set': 'validation', 'eval_loss': 0.75, 'eval_accuracy': 0",
                 "33000000000000000ca720560900001040fc54d9412a280a100a096576616c2f6c6f7373150000403f0a140a0d6576616c2f"
                 "61636375726163791500000000298ba93e");
    assert_bytes("'step': 7, 'eval_set': 'matched', 'eval_loss': 0.75, 'eval_rows': 9",
                 "2700000000000000bbe1b1460900001040fc54d94110072a1a0a180a116576616c2f6d6174636865645f6c6f737315000040"
                 "3f89c1cc7b");
    assert_bytes("'step': 7, 'train_loss': 3, 'train_runtime': 1.5",
                 "420000000000000079f36eaa0900001040fc54d94110072a350a170a10747261696e2f65706f63685f6c6f73731500004040"
                 "0a1a0a13747261696e2f65706f63685f72756e74696d65150000c03ffa2961d4");
}

static OutputDir folder;

/* As a controller that knows nothing yet. */
static void take_up(const char *args)
{
    g_autofree char *text = g_strdup_printf("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: job}, spec: {train: "
                                            "{model: {from: m}, data: {train: t}, args: {%s}}}}",
                                            args);
    g_autoptr(SyncSet) spec = syncset_from_yaml(text, test_folder(), NULL);
    g_autoptr(Plan) plan = plan_new(json_object());

    if (folder.spec)
        output_dir_clear(&folder);
    output_dir_init(&folder, &(Definition){spec, plan}, "token", false);
    g_assert_true(output_dir_hold(&folder, NULL));
}

static void go_back_to(int64_t step)
{
    take_up("");
    g_assert_true(tensorboard_rewind(&folder.board, step, NULL));
    g_assert_true(metrics_rewind(folder.spec->output_dir, step, NULL));
}

static bool try_step(int step, double loss, GError **error)
{
    g_autoptr(json_t) records =
        json_pack("[{s:i, s:f, s:f}]", "step", step, "time", 1.7e9 + step + loss / 7, "loss", loss);

    return commit_task_run(&(CommitTask){TASK_WRITE_METRICS, records}, &folder, error);
}

static void log_steps(int first, int last, double loss)
{
    for (int step = first; step <= last; step++)
        g_assert_true(try_step(step, loss, NULL));
}

/* The only event file under that folder, or NULL. */
static const char *event_file(const char *under)
{
    g_autofree char *pattern = g_build_filename(test_folder(), under, "*", "*tfevents*", NULL);
    glob_t found = {0};
    const char *path = glob(pattern, 0, NULL, &found) == 0 ? g_intern_string(found.gl_pathv[0]) : NULL;

    g_assert_cmpuint(found.gl_pathc, <=, 1);
    globfree(&found);
    return path;
}

static void collect(const MetricRecord *record, void *records)
{
    json_array_append(records, record->json);
}

static const char *assert_mirrors(size_t count)
{
    const char *path = event_file("runs/job/tensorboard");
    g_autoptr(json_t) records = json_array();
    g_autoptr(GByteArray) expected = g_byte_array_new();
    g_autofree char *found = NULL;
    size_t bytes;

    g_assert_true(metrics_rows_by_step(folder.spec->output_dir, collect, records, NULL));
    g_assert_cmpuint(json_array_size(records), ==, count);
    tfevents_add_header(expected, json_get_number(json_array_get(records, 0), "time"));
    for (size_t i = 0; i < count; i++) {
        MetricRecord record;

        g_assert_true(metric_record_decode(json_array_get(records, i), &record));
        tfevents_add_record(expected, &record);
    }
    g_assert_true(g_file_get_contents(path, &found, &bytes, NULL));
    g_assert_cmpmem(found, bytes, expected->data, expected->len);
    return path;
}

static void test_a_file_only_grows(void)
{
    go_back_to(UNSET);
    log_steps(1, 4, 1);

    const char *first = assert_mirrors(4);
    go_back_to(4);
    log_steps(5, 8, 1);
    g_assert_true(assert_mirrors(8) == first);

    go_back_to(6);
    const char *second = assert_mirrors(6);
    g_assert_true(second != first);
    log_steps(6, 7, 2);
    g_assert_true(assert_mirrors(7) != second);

    go_back_to(UNSET);
    g_assert_null(event_file("runs/job/tensorboard"));
}

static void test_controller_killed_at_any_byte(void)
{
    go_back_to(UNSET);
    log_steps(1, 3, 1);

    const char *path = assert_mirrors(3);
    for (int64_t bytes = file_size(path); bytes >= 0; bytes--) {
        g_assert_cmpint(truncate(path, bytes), ==, 0);
        take_up("");
        log_steps(1, 3, 1);
        g_assert_true(assert_mirrors(3) == path);
    }
}

static void test_removed_while_it_runs(void)
{
    go_back_to(UNSET);
    log_steps(1, 2, 1);
    g_assert_true(remove_tree(folder.board.folder, NULL));
    log_steps(3, 4, 1);
    assert_mirrors(4);
}

static void test_changed_while_it_runs(void)
{
    go_back_to(UNSET);
    log_steps(1, 2, 1);
    g_assert_cmpint(truncate(assert_mirrors(2), 50), ==, 0);
    log_steps(3, 3, 1);
    g_assert_true(g_file_set_contents(assert_mirrors(3), "something else", -1, NULL));
    log_steps(4, 4, 1);
    assert_mirrors(4);
}

static void test_outlasts_the_metrics(void)
{
    go_back_to(UNSET);
    log_steps(1, 2, 1);

    const char *path = assert_mirrors(2);
    g_autofree char *metrics = metrics_path(folder.spec->output_dir);
    g_assert_true(remove_tree(metrics, NULL));
    go_back_to(2);
    log_steps(3, 3, 1);
    g_assert_cmpint(file_size(path), >, 0);
}

static void test_a_renamed_run_is_the_users(void)
{
    go_back_to(UNSET);
    log_steps(1, 4, 1);

    g_autofree char *run = g_path_get_dirname(assert_mirrors(4));
    g_autofree char *renamed = g_build_filename(folder.board.folder, "before the spike", NULL);
    g_assert_cmpint(rename(run, renamed), ==, 0);

    const char *kept = event_file("runs/job/tensorboard");
    go_back_to(UNSET);
    g_assert_true(event_file("runs/job/tensorboard") == kept);
}

static void test_where_it_goes(void)
{
    take_up("report_to: none, logging_dir: logs");
    log_steps(1, 2, 1);
    g_assert_null(event_file("logs/job") ?: event_file("runs/job/tensorboard"));
    take_up("report_to: wandb, logging_dir: logs");
    log_steps(3, 4, 1);
    g_assert_nonnull(event_file("logs/job"));
    g_assert_null(event_file("runs/job/tensorboard"));
}

static void test_failure_is_told_once_and_spares_the_metrics(void)
{
    g_autoptr(GError) error = NULL;

    take_up("logging_dir: runs/job/metrics.jsonl");
    g_assert_false(try_step(1, 1, &error));
    g_assert_nonnull(strstr(error->message, "TensorBoard's events stop here until the next attempt: cannot create"));
    log_steps(2, 3, 1);
    go_back_to(3);
    assert_mirrors(3);

    g_clear_error(&error);
    take_up("logging_dir: 'gs://bucket/logs'");
    g_assert_false(try_step(1, 1, &error));
    g_assert_nonnull(strstr(error->message, "logging_dir is a URL"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tensorboard/known_bytes", test_known_bytes);
    g_test_add_func("/tensorboard/a_file_only_grows", test_a_file_only_grows);
    g_test_add_func("/tensorboard/controller_killed_at_any_byte", test_controller_killed_at_any_byte);
    g_test_add_func("/tensorboard/removed_while_it_runs", test_removed_while_it_runs);
    g_test_add_func("/tensorboard/changed_while_it_runs", test_changed_while_it_runs);
    g_test_add_func("/tensorboard/outlasts_the_metrics", test_outlasts_the_metrics);
    g_test_add_func("/tensorboard/a_renamed_run_is_the_users", test_a_renamed_run_is_the_users);
    g_test_add_func("/tensorboard/where_it_goes", test_where_it_goes);
    g_test_add_func("/tensorboard/failure", test_failure_is_told_once_and_spares_the_metrics);
    return g_test_run();
}
