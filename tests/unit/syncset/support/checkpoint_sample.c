#include "tests/unit/syncset/support/checkpoint_sample.h"

#include "syncset/base/files.h"
#include "tests/unit/test_folder.h"

enum {
    MOST_ELEMENTS = 64,
};

static const struct {
    const char *name, *shape;
    int elements;
} tensors[] = {
    {"embedding.weight", "[9, 7]", 63}, {"block:0.bias", "[5]", 5}, {"scale", "[]", 1}, {"unused", "[0, 3]", 0},
    {"kernel", "[2, 3, 4]", 24},
};

char *scratch_path(const char *name)
{

    return g_build_filename(test_folder(), name, NULL);
}

GBytes *read_bytes(const char *path)
{
    char *data = NULL;
    size_t bytes = 0;

    g_assert_true(g_file_get_contents(path, &data, &bytes, NULL));
    return g_bytes_new_take(data, bytes);
}

static float sample_value(int64_t step, Section section, size_t tensor, int element)
{
    return (float)(step * 10000 + section * 1000 + (int)tensor * 100 + element) + 0.25F;
}

static bool stage_asset(const char *staged, json_t *files, GError **error)
{
    g_autofree char *source = scratch_path("asset");

    if (file_size(source) <= 0)
        g_assert_true(g_file_set_contents(source, "{\"model_type\": \"sample\"}\n", -1, NULL));
    return checkpoint_write_asset(staged, "config.json", source, files, error);
}

/* Every part draws the same cuts, and keeps the slices that fall to it. */
static bool stage_part(const char *staged, int64_t step, int part, int parts, guint32 seed, json_t *files,
                       GError **error)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autoptr(GArray) slices = g_array_new(false, false, sizeof(TensorSlice));
    float values[N_FP32_SECTIONS][G_N_ELEMENTS(tensors)][MOST_ELEMENTS];

    for (Section section = 0; section < N_FP32_SECTIONS; section++) {
        for (size_t t = 0; t < G_N_ELEMENTS(tensors); t++) {
            for (int i = 0; i < tensors[t].elements; i++)
                values[section][t][i] = sample_value(step, section, t, i);
            for (int first = 0, count; first < tensors[t].elements; first += count) {
                count = g_rand_int_range(random, 0, tensors[t].elements - first + 1);

                TensorSlice slice = {section, tensors[t].name, first, count, &values[section][t][first]};

                if (g_rand_int_range(random, 0, parts) == part)
                    g_array_prepend_val(slices, slice);
            }
        }
    }
    return checkpoint_write_part(staged, part, parts, (TensorSlice *)slices->data, slices->len, files, error);
}

bool sample_stage(const char *staged, int64_t step, int parts, guint32 seed, json_t *files, GError **error)
{
    for (int part = 0; part < parts; part++)
        if (!stage_part(staged, step, part, parts, seed, files, error))
            return false;
    return stage_asset(staged, files, error);
}

json_t *sample_tensors(void)
{
    json_t *list = json_array();

    for (size_t t = 0; t < G_N_ELEMENTS(tensors); t++)
        json_array_append_new(
            list, json_pack("{s:s, s:o}", "name", tensors[t].name, "shape", json_loads(tensors[t].shape, 0, NULL)));
    return list;
}

static json_t *sample_state(void)
{
    return json_pack("{s:f}", "loss_sum", 1.0 / 3);
}

bool sample_commit(const char *output_dir, char *staged, int64_t step, json_t *files, GError **error)
{
    g_autoptr(json_t) list = sample_tensors(), state = sample_state();

    return checkpoints_commit(output_dir, &(Checkpoint){staged, .step = step, {"sample"}, state, files, list}, error);
}

bool sample_save(const char *output_dir, int64_t step, int parts, guint32 seed, GError **error)
{
    g_autofree char *staged = g_build_filename(output_dir, "staged", NULL);
    g_autoptr(json_t) files = json_object();

    return sample_stage(staged, step, parts, seed, files, error) &&
           sample_commit(output_dir, staged, step, files, error);
}

void assert_holds_sample(const Checkpoint *checkpoint, guint32 seed)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autoptr(json_t) list = sample_tensors(), state = sample_state();
    g_autoptr(CheckpointReader) reader = checkpoint_reader_new(checkpoint, &error);

    g_assert_no_error(error);
    g_assert_true(json_equal(checkpoint->tensors, list));
    g_assert_true(json_equal(checkpoint->state, state));
    g_assert_cmpstr(checkpoint->job.name, ==, "sample");
    for (Section section = 0; section < N_FP32_SECTIONS; section++) {
        for (size_t t = 0; t < G_N_ELEMENTS(tensors); t++) {
            float values[MOST_ELEMENTS] = {0};

            for (int first = 0, count; first < tensors[t].elements; first += count) {
                count = g_rand_int_range(random, 0, tensors[t].elements - first + 1);
                checkpoint_read(reader, section, tensors[t].name, first, count, values + first, &error);
                g_assert_no_error(error);
            }
            for (int i = 0; i < tensors[t].elements; i++)
                g_assert_cmpfloat(values[i], ==, sample_value(checkpoint->step, section, t, i));
        }
    }
}

int64_t latest_sample_step(const char *output_dir, GPtrArray *notes)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Checkpoint) latest = NULL;

    checkpoints_find_latest(output_dir, NULL, &latest, notes, &error);
    g_assert_no_error(error);
    if (!latest)
        return -1;
    assert_holds_sample(latest, 1);
    return latest->step;
}
