#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>
#include <utime.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/safetensors.h"
#include "syncset/run/checkpoint_index.h"
#include "tests/unit/syncset/support/checkpoint_sample.h"

static Checkpoint *save_and_open(const char *output_dir, int64_t step, int parts, guint32 seed)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *path = checkpoint_path(output_dir, step);

    sample_save(output_dir, step, parts, seed, &error);
    g_assert_no_error(error);
    return checkpoint_open(path, NULL);
}

static void save(const char *output_dir, int64_t step)
{
    checkpoint_free(save_and_open(output_dir, step, 2, 7));
}

static void assert_steps(const char *folder, const char *expected)
{
    g_autoptr(GArray) steps = checkpoints_list(folder);
    g_autoptr(GString) found = g_string_new(NULL);

    for (size_t i = 0; i < steps->len; i++)
        g_string_append_printf(found, "%s%d", i ? " " : "", (int)g_array_index(steps, int64_t, i));
    g_assert_cmpstr(found->str, ==, expected);
}

static void overwrite(const char *path, const void *data, size_t bytes)
{
    g_assert_true(g_file_set_contents(path, data, (gssize)bytes, NULL));
}

static void edit_manifest(const char *folder, const char *before, const char *after)
{
    g_autofree char *path = g_build_filename(folder, CHECKPOINT_MANIFEST, NULL);
    g_autoptr(GBytes) bytes = read_bytes(path);
    g_autoptr(GString) text = g_string_new(g_bytes_get_data(bytes, NULL));

    g_assert_cmpuint(g_string_replace(text, before, after, 1), ==, 1);
    overwrite(path, text->str, text->len);
}

static GBytes *exported_weights(const Checkpoint *checkpoint)
{
    g_autofree char *folder = scratch_path("exported");
    g_autofree char *path = scratch_path("exported/model.safetensors");

    g_assert_true(checkpoint_export(checkpoint, folder, NULL));
    return read_bytes(path);
}

static void test_cuts_leave_no_trace(void)
{
    g_autofree char *output = scratch_path("output");
    g_autoptr(Checkpoint) whole = save_and_open(output, 3, 1, 0);
    g_autoptr(GBytes) expected = exported_weights(whole);

    for (int parts = 2; parts <= 12; parts++) {
        g_autoptr(Checkpoint) cut = save_and_open(output, 3, parts, parts);
        g_autoptr(GBytes) weights = exported_weights(cut);

        for (guint32 seed = 100; seed < 110; seed++)
            assert_holds_sample(cut, seed);
        g_assert_true(g_bytes_equal(weights, expected));
    }
}

static void test_export(void)
{
    g_autofree char *output = scratch_path("output");
    g_autofree char *path = scratch_path("exported/model.safetensors");
    g_autofree char *config = scratch_path("exported/config.json");
    g_autoptr(Checkpoint) checkpoint = save_and_open(output, 3, 2, 1);
    g_autoptr(GBytes) bytes = exported_weights(checkpoint);
    g_autoptr(Safetensors) file = safetensors_open(path, NULL);
    const StoredTensor *kernel = safetensors_find(file, "kernel");
    const char *header = (const char *)g_bytes_get_data(bytes, NULL) + sizeof(uint64_t);
    float last;

    g_assert_true(g_str_has_prefix(header, "{\"__metadata__\":{\"format\":\"pt\"}"));
    g_assert_cmpuint(safetensors_count(file), ==, json_array_size(checkpoint->tensors));
    g_assert_cmpstr(kernel->dtype, ==, "F32");
    g_assert_cmpint(kernel->dimensions, ==, 3);
    g_assert_true(safetensors_read(file, kernel, 23, 1, &last, NULL));
    g_assert_cmpfloat(last, ==, 30423.25);
    g_assert_cmpint(file_size(config), >, 0);
}

static void test_reading_another_model(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *output = scratch_path("output");
    g_autoptr(Checkpoint) checkpoint = save_and_open(output, 3, 2, 1);
    g_autoptr(CheckpointReader) reader = checkpoint_reader_new(checkpoint, NULL);
    float values[2];

    g_assert_false(checkpoint_read(reader, SECTION_WEIGHTS, "other", 0, 1, values, &error));
    assert_error_says(error, SPIN_ERROR_INPUT, "no tensor \"other\"");
    g_assert_false(checkpoint_read(reader, SECTION_WEIGHTS, "kernel", 23, 2, values, &error));
    assert_error_says(error, SPIN_ERROR_INPUT, "only 24 elements");
}

static void test_commit_needs_each_element_once(void)
{
    static const float values[8];
    static const struct {
        TensorSlice last;
        const char *message;
    } cases[] = {
        {{SECTION_EXP_AVG_SQ, "t", 2, 0, values}, "no part holds element 2 of exp_avg_sq:t"},
        {{SECTION_EXP_AVG_SQ, "t", 3, 1, values}, "no part holds element 2 of exp_avg_sq:t"},
        {{SECTION_EXP_AVG_SQ, "t", 1, 3, values}, "element 1 of exp_avg_sq:t is stored twice"},
        {{SECTION_EXP_AVG_SQ, "t", 2, 3, values}, "lies in none"},
        {{SECTION_EXP_AVG_SQ, "u", 2, 2, values}, "lies in none"},
    };
    const TensorSlice first[] = {{SECTION_WEIGHTS, "t", 0, 4, values},
                                 {SECTION_EXP_AVG, "t", 0, 4, values},
                                 {SECTION_EXP_AVG_SQ, "t", 0, 2, values}};
    g_autoptr(GError) error = NULL;
    g_autofree char *output = scratch_path("output");
    g_autofree char *staged = scratch_path("output/staged");
    g_autoptr(json_t) files = json_object();
    g_autoptr(json_t) tensors = json_pack("[{s:s, s:[i]}]", "name", "t", "shape", 4);

    g_assert_true(checkpoint_write_part(staged, 0, 2, first, G_N_ELEMENTS(first), files, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_true(checkpoint_write_part(staged, 1, 2, &cases[i].last, 1, files, NULL));
        g_assert_false(checkpoints_commit(output, &(Checkpoint){staged, .files = files, tensors}, &error));
        assert_error_says(error, SPIN_ERROR_DAMAGED, cases[i].message);
        assert_steps(output, "");
    }
}

static void test_commit_verifies_what_was_staged(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *output = scratch_path("output");
    g_autofree char *staged = scratch_path("output/staged");
    g_autoptr(json_t) files = json_object();
    g_autoptr(json_t) ignored = json_object();

    g_assert_true(sample_stage(staged, 1, 2, 7, files, NULL));
    g_assert_true(sample_stage(staged, 2, 2, 7, ignored, NULL));
    g_assert_false(sample_commit(output, staged, 1, files, &error));
    assert_error_says(error, SPIN_ERROR_DAMAGED, "does not match its checksum");
    assert_steps(output, "");
}

static void test_commit_replaces_an_abandoned_manifest(void)
{
    g_autofree char *output = scratch_path("output");
    g_autofree char *staged = scratch_path("output/staged");
    g_autofree char *manifest = scratch_path("output/staged/" CHECKPOINT_MANIFEST);
    g_autofree char *longer = g_strnfill(10000, 'x');

    g_assert_true(make_folder(staged, NULL));
    overwrite(manifest, longer, strlen(longer));
    save(output, 1);
    g_assert_cmpint(latest_sample_step(output, NULL), ==, 1);
}

/* Gives an edited manifest the checksum that fits it. */
static void reseal(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, CHECKPOINT_MANIFEST, NULL);
    g_autoptr(json_t) manifest = json_read_file(path, NULL);
    g_autoptr(GBytes) bytes = read_bytes(path);
    g_autoptr(Hasher) hasher = hasher_new();
    const char *old = json_get_string(manifest, "checksum");
    const char *body = strstr(g_bytes_get_data(bytes, NULL), old) + strlen(old);

    hasher_add(hasher, body, strlen(body));

    Blob blob = hasher_result(hasher);

    edit_manifest(folder, old, blob.checksum.hex);
}

static void test_file_names_stay_inside(void)
{
    static const char *const names[] = {"../config.json", "/config.json", "..", "model.safetensors", "manifest.json"};
    g_autoptr(GError) error = NULL;
    g_autofree char *output = scratch_path("output");

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autoptr(Checkpoint) checkpoint = save_and_open(output, 1, 1, 1);

        g_assert_false(checkpoint_write_asset(checkpoint->path, names[i], "unread", checkpoint->files, &error));
        assert_error_says(error, SPIN_ERROR_INPUT, names[i]);
        edit_manifest(checkpoint->path, "config.json", names[i]);
        reseal(checkpoint->path);
        g_assert_null(checkpoint_open(checkpoint->path, &error));
        assert_error_says(error, SPIN_ERROR_DAMAGED, "is not a name that a checkpoint's file can have");
    }
}

static void test_moment_bits_must_be_true(void)
{
    static const char *const unknown[] = {"4", "32", "8.0", "\"8\"", "null", "[8]"};
    g_autoptr(GError) error = NULL;
    g_autofree char *output = scratch_path("output");

    for (size_t i = 0; i < G_N_ELEMENTS(unknown); i++) {
        g_autoptr(Checkpoint) checkpoint = save_and_open(output, 1, 1, 1);
        g_autofree char *keys = g_strdup_printf("\"moment_bits\": %s, \"shape\"", unknown[i]);

        edit_manifest(checkpoint->path, "\"shape\"", keys);
        reseal(checkpoint->path);
        g_assert_null(checkpoint_open(checkpoint->path, &error));
        assert_error_says(error, SPIN_ERROR_DAMAGED, "are not 8");
    }

    g_autoptr(Checkpoint) in_fp32 = save_and_open(output, 1, 1, 1);

    json_object_set_new(json_array_get(in_fp32->tensors, 0), CHECKPOINT_MOMENT_BITS, json_integer(8));
    g_assert_null(checkpoint_reader_new(in_fp32, &error));
    assert_error_says(error, SPIN_ERROR_DAMAGED, "lies in none of the checkpoint's tensors");
}

typedef enum {
    HARM_FLIP,
    HARM_TRUNCATE,
    HARM_EMPTY,
    HARM_EXTEND,
    HARM_REMOVE,
    N_HARMS,
} Harm;

static void do_harm(const char *path, Harm harm)
{
    g_autoptr(GByteArray) content = g_bytes_unref_to_array(read_bytes(path));
    const int64_t sizes[N_HARMS] = {[HARM_TRUNCATE] = content->len - 1, [HARM_EXTEND] = content->len + 1};

    if (harm == HARM_FLIP) {
        content->data[content->len - 3] ^= 1;
        overwrite(path, content->data, content->len);
    } else {
        g_assert_no_errno(harm == HARM_REMOVE ? unlink(path) : truncate(path, sizes[harm]));
    }
}

static void test_damage_falls_back(void)
{
    static const char *const names[] = {"part-00000-of-00002.safetensors", "part-00001-of-00002.safetensors",
                                        "config.json", CHECKPOINT_MANIFEST};
    g_autofree char *output = scratch_path("output");
    g_autofree char *last_kept = scratch_path("output/superseded/checkpoint-20.19");

    save(output, 10);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        for (Harm harm = 0; harm < N_HARMS; harm++) {
            g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
            g_autoptr(Checkpoint) checkpoint = save_and_open(output, 20, 2, 7);
            g_autofree char *path = g_build_filename(checkpoint->path, names[i], NULL);

            g_assert_cmpuint(json_object_size(checkpoint->files) + 1, ==, G_N_ELEMENTS(names));
            do_harm(path, harm);
            g_assert_cmpint(latest_sample_step(output, notes), ==, 10);
            g_assert_cmpuint(notes->len, ==, 1);
            g_assert_nonnull(strstr(notes->pdata[0], path));
            assert_steps(output, "10");
        }
    }
    g_assert_true(g_file_test(last_kept, G_FILE_TEST_IS_DIR));
}

static void test_damage_is_not_exported(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *output = scratch_path("output");
    g_autofree char *folder = scratch_path("exported");
    g_autofree char *part = scratch_path("output/checkpoint-1/part-00000-of-00001.safetensors");
    g_autoptr(Checkpoint) checkpoint = save_and_open(output, 1, 1, 1);

    do_harm(part, HARM_FLIP);
    g_assert_false(checkpoint_export(checkpoint, folder, &error));
    assert_error_says(error, SPIN_ERROR_DAMAGED, part);
    g_assert_cmpint(file_size(folder), ==, -1);
}

static void test_export_keeps_what_it_replaces(void)
{
    g_autofree char *output = scratch_path("output"), *weights = scratch_path("output/model.safetensors");
    g_autofree char *config = scratch_path("output/config.json"), *superseded = scratch_path("output/superseded");
    g_autoptr(Checkpoint) checkpoint = save_and_open(output, 1, 1, 1);

    g_assert_true(g_file_set_contents(weights, "mine", -1, NULL) && g_file_set_contents(config, "mine too", -1, NULL));
    g_assert_true(checkpoint_export(checkpoint, output, NULL) && checkpoint_export(checkpoint, output, NULL));

    g_autofree char *kept_weights = g_strconcat(superseded, "/model.safetensors", NULL);
    g_autofree char *kept_config = g_strconcat(superseded, "/config.json", NULL);
    g_assert_cmpint(file_size(kept_weights), ==, strlen("mine"));
    g_assert_cmpint(file_size(kept_config), ==, strlen("mine too"));
    /* The second export replaced nothing but its like. */
    g_assert_true(remove(kept_weights) == 0 && remove(kept_config) == 0 && remove(superseded) == 0);
}

static void test_every_byte_of_the_manifest_counts(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *output = scratch_path("output");
    g_autofree char *path = scratch_path("output/checkpoint-1/" CHECKPOINT_MANIFEST);
    g_autoptr(Checkpoint) checkpoint = save_and_open(output, 1, 1, 1);
    g_autoptr(GByteArray) content = g_bytes_unref_to_array(read_bytes(path));
    g_auto(Fd) fd = open(path, O_WRONLY | O_CLOEXEC);

    for (off_t at = 0; at < content->len; at++) {
        g_assert_cmpint(pwrite(fd, &(uint8_t){content->data[at] ^ 1}, 1, at), ==, 1);
        g_assert_null(checkpoint_open(checkpoint->path, &error));
        assert_error_says(error, SPIN_ERROR_DAMAGED, CHECKPOINT_MANIFEST);
        g_assert_cmpint(pwrite(fd, content->data + at, 1, at), ==, 1);
    }
    g_assert_no_errno(ftruncate(fd, CHECKPOINT_MAX_MANIFEST_BYTES + 1));
    g_assert_null(checkpoint_open(checkpoint->path, &error));
    assert_error_says(error, SPIN_ERROR_DAMAGED, "over the limit of 16 MiB");
}

static void test_renamed_checkpoint_is_not_trusted(void)
{
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *output = scratch_path("output");
    g_autofree char *from = checkpoint_path(output, 1);
    g_autofree char *to = checkpoint_path(output, 9);

    g_assert_cmpint(latest_sample_step(output, notes), ==, -1);
    save(output, 1);
    g_assert_no_errno(rename(from, to));
    g_assert_cmpint(latest_sample_step(output, notes), ==, -1);
    g_assert_nonnull(strstr(notes->pdata[0], "holds step 1"));
}

static void rotate(const char *output, int keep)
{
    g_autoptr(CheckpointIndex) index = checkpoint_index_new(output, &(CheckpointJob){"sample"});

    g_assert_true(checkpoint_index_rotate(index, keep, NULL));
}

static void test_newer_format_is_left_alone(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(Checkpoint) latest = NULL;
    g_autofree char *output = scratch_path("output");
    g_autofree char *newer = checkpoint_path(output, 2);

    save(output, 1);
    save(output, 2);
    edit_manifest(newer, "\"format\": 2", "\"format\": 4");
    reseal(newer);
    g_assert_false(checkpoints_find_latest(output, NULL, &latest, notes, &error));
    assert_error_says(error, SPIN_ERROR_INPUT, "has checkpoint format 4");
    assert_steps(output, "1 2");
    save(output, 3);
    rotate(output, 1);
    assert_steps(output, "2 3");
}

static void test_rotation_keeps_what_the_user_wrote(void)
{
    g_autofree char *output = scratch_path("output"), *notes = scratch_path("output/checkpoint-1/notes.txt");
    g_autofree char *config = scratch_path("output/checkpoint-2/config.json"),
                    *touched = scratch_path("output/checkpoint-3/config.json");
    g_autofree char *linked = checkpoint_path(output, 4), *elsewhere = scratch_path("elsewhere");
    struct utimbuf later = {.modtime = time(NULL) + 9};

    for (int step = 1; step <= 5; step++)
        save(output, step);
    g_assert_true(g_file_set_contents(notes, "mine", -1, NULL));
    g_assert_true(g_file_set_contents(config, "{\"model_type\": \"edited\"}\n", -1, NULL));
    g_assert_no_errno(utime(config, &later) || utime(touched, &later));
    g_assert_no_errno(rename(linked, elsewhere) || symlink(elsewhere, linked));
    rotate(output, 1);
    assert_steps(output, "5");

    g_autofree char *pattern = scratch_path("output/superseded/*/*");
    g_autoptr(Checkpoint) moved = checkpoint_open(elsewhere, NULL);
    glob_t kept;
    g_assert_no_errno(glob(pattern, 0, NULL, &kept));
    g_assert_cmpuint(kept.gl_pathc, ==, 2);
    g_assert_true(g_str_has_suffix(kept.gl_pathv[0], "from-checkpoint-1/notes.txt"));
    g_assert_true(g_str_has_suffix(kept.gl_pathv[1], "from-checkpoint-2/config.json"));
    globfree(&kept);
    g_assert_true(moved && checkpoint_verify(moved, NULL));
}

static void test_rotation_goes_by_step(void)
{
    static const char *const strangers[] = {"checkpoint-007", "checkpoint-5.bak", "checkpoint--1", "checkpoint-best"};
    static const int steps[] = {100, 9, 1000, 20};
    g_autofree char *output = scratch_path("output");

    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        g_autofree char *path = checkpoint_path(output, steps[i]);
        g_autofree char *stranger = g_build_filename(output, strangers[i], NULL);

        save(output, steps[i]);
        g_assert_no_errno(utime(path, &(struct utimbuf){.modtime = 5000 - steps[i]}));
        g_assert_true(make_folder(stranger, NULL));
    }
    rotate(output, 0);
    assert_steps(output, "9 20 100 1000");
    rotate(output, 2);
    assert_steps(output, "100 1000");
    for (size_t i = 0; i < G_N_ELEMENTS(strangers); i++) {
        g_autofree char *stranger = g_build_filename(output, strangers[i], NULL);

        g_assert_true(g_file_test(stranger, G_FILE_TEST_IS_DIR));
    }
}

static void test_format_1_still_opens(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Checkpoint) checkpoint =
        checkpoint_open(g_test_get_filename(G_TEST_DIST, "fixtures", "checkpoint-format-1", NULL), &error);

    g_assert_no_error(error);
    g_assert_cmpint(checkpoint->step, ==, 12);
    g_assert_true(checkpoint_verify(checkpoint, NULL));
    assert_holds_sample(checkpoint, 5);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/checkpoint/cuts-leave-no-trace", test_cuts_leave_no_trace);
    g_test_add_func("/checkpoint/export", test_export);
    g_test_add_func("/checkpoint/reading-another-model", test_reading_another_model);
    g_test_add_func("/checkpoint/commit-needs-each-element-once", test_commit_needs_each_element_once);
    g_test_add_func("/checkpoint/commit-verifies-what-was-staged", test_commit_verifies_what_was_staged);
    g_test_add_func("/checkpoint/commit-replaces-an-abandoned-manifest", test_commit_replaces_an_abandoned_manifest);
    g_test_add_func("/checkpoint/file-names-stay-inside", test_file_names_stay_inside);
    g_test_add_func("/checkpoint/moment-bits", test_moment_bits_must_be_true);
    g_test_add_func("/checkpoint/damage-falls-back", test_damage_falls_back);
    g_test_add_func("/checkpoint/damage-is-not-exported", test_damage_is_not_exported);
    g_test_add_func("/checkpoint/export-keeps-what-it-replaces", test_export_keeps_what_it_replaces);
    g_test_add_func("/checkpoint/every-byte-of-the-manifest-counts", test_every_byte_of_the_manifest_counts);
    g_test_add_func("/checkpoint/renamed-is-not-trusted", test_renamed_checkpoint_is_not_trusted);
    g_test_add_func("/checkpoint/newer-format-is-left-alone", test_newer_format_is_left_alone);
    g_test_add_func("/checkpoint/rotation-goes-by-step", test_rotation_goes_by_step);
    g_test_add_func("/checkpoint/rotation-keeps-what-the-user-wrote", test_rotation_keeps_what_the_user_wrote);
    g_test_add_func("/checkpoint/format-1-still-opens", test_format_1_still_opens);
    return g_test_run();
}
