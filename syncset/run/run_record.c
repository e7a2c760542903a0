#include "syncset/run/run_record.h"

#include <math.h>

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/protocol/input_names.h"
#include "syncset/run/identity.h"
#include "syncset/run/metric_record.h"
#include "syncset/spec/spec_yaml.h"

#define HEADING "# Spin writes this file. To repeat the run, copy it to another folder and apply it."
#define SEAL "# checksum: "

/* Returns NULL unless Spin wrote the file. An editor may have put something above the heading. */
static char *read_text(const char *path)
{
    g_autofree char *text = NULL;

    return g_file_get_contents(path, &text, NULL, NULL) && strstr(text, HEADING) ? g_steal_pointer(&text) : NULL;
}

SyncSet *run_record_read(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, RUN_RECORD, NULL), *text = read_text(path);
    g_autofree char *absolute = g_canonicalize_filename(folder, NULL);
    g_autoptr(Specs) specs = specs_new();

    if (!text || !specs_add_yaml(specs, path, absolute, text, strlen(text), error) || specs->syncsets->len == 0)
        return NULL;

    g_autoptr(SyncSet) spec = g_ptr_array_steal_index(specs->syncsets, 0);
    return spec->train && spec->train->provenance ? g_steal_pointer(&spec) : NULL;
}

/* The last line tells whether someone has edited the file. */
static char *seal(const char *text, size_t bytes)
{
    return g_strdup_printf("%.*s" SEAL "%s\n", (int)bytes, text, blob_of_bytes(text, bytes).checksum.hex);
}

RecordState run_record_state(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, RUN_RECORD, NULL), *text = read_text(path);
    const char *end = text ? g_strrstr(text, SEAL) : NULL;
    g_autofree char *sealed = end ? seal(text, end - text) : NULL;

    return !text ? RECORD_ABSENT : g_strcmp0(sealed, text) == 0 ? RECORD_UNTOUCHED : RECORD_EDITED;
}

bool run_record_write(const char *output_dir, const char *text, GError **error)
{
    g_autofree char *path = g_build_filename(output_dir, RUN_RECORD, NULL);

    return (run_record_state(output_dir) == RECORD_UNTOUCHED ||
            checkpoints_keep_replaced(output_dir, RUN_RECORD, NULL, error)) &&
           g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0666,
                                    error);
}

/* `commits` has a repository's second revision under "ADDRESS@REVISION". */
static void pin(json_t *section, const char *prefix, const char *id, const json_t *commits)
{
    g_autofree char *address = g_strconcat(prefix, id, NULL);
    g_autofree char *second = g_strconcat(address, "@", json_get_string(section, "revision") ?: "main", NULL);
    json_t *commit = json_object_get(commits, second) ?: json_object_get(commits, address);

    if (commit)
        json_object_set(section, "revision", commit);
}

static void pin_data_sets(json_t *value, const json_t *commits)
{
    const char *key;
    json_t *inner;
    size_t i;

    if (json_get_string(value, "dataset"))
        pin(value, "datasets/", json_get_string(value, "dataset"), commits);
    json_object_foreach (value, key, inner)
        pin_data_sets(inner, commits);
    json_array_foreach (value, i, inner)
        pin_data_sets(inner, commits);
}

static void pin_revisions(json_t *train, const TrainSpec *spec, const json_t *commits)
{
    const char *tokenizer = spec->tokenizer.from ?: spec->model.from;

    pin(json_object_get(train, "model"), "", spec->model.from, commits);
    if (spec->tokenizer.revision || g_strcmp0(tokenizer, spec->model.from) != 0)
        pin(json_object_get(train, "tokenizer"), "", tokenizer, commits);
    pin_data_sets(json_object_get(train, "data"), commits);
}

/* Any other variable may hold a secret. */
static json_t *variables_of_arithmetic(const json_t *env)
{
    static const char *const names[] = {"SPIN_CPU_ISA", "SPIN_CPU_PRODUCTS", "SPIN_NCCL_SUMS"};
    g_autoptr(json_t) kept = json_object();

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        json_object_set(kept, names[i], json_object_get(env, names[i]));
    return json_object_size(kept) ? g_steal_pointer(&kept) : NULL;
}

static json_t *resolve_train(const SyncSet *spec, const Plan *plan)
{
    const TrainArgs *given = &spec->train->args;
    json_t *train = json_deep_copy(json_object_get(json_object_get(spec->json, "spec"), "train"));
    json_t *args = json_object_get(train, "args");
    const char *start = given->resume_from_checkpoint;

    json_object_del(args, "logging_dir");
    /* The record is shipped with the model, and these prompts are private and change no weight. */
    json_object_del(train, "samples");
    /* Going back within the run is part of its history, and no input. */
    if (start && (g_str_equal(start, "false") || path_is_within(start, spec->output_dir)))
        json_object_del(args, "resume_from_checkpoint");
    /* A run keeps its global batch when its ranks change. */
    if (plan->global_batch_size != train_global_batch_size(given, spec->ranks.max))
        json_object_set_new(json_object_get(train, "ds_config"), "train_batch_size",
                            json_integer(plan->global_batch_size));
    if (plan->data && plan->data->template_date)
        json_object_set_new(json_object_get(train, "data"), "template_date", json_string(plan->data->template_date));
    pin_revisions(train, spec->train, plan->hub);
    return train;
}

/* A job of the first release goes on as it was prepared. Today's assets would differ from its own in their bytes. */
static void keep_first_release(json_t *train, json_t *checksums, const Plan *plan)
{
    g_autoptr(json_t) frozen_tokens = json_pack("{s:{s:[]}}", "lora", "trainable_token_indices");

    json_object_set_new(json_object_get(train, "data"), "legacy_rows", json_true());
    if (plan->adapter)
        json_object_update_recursive(train, frozen_tokens);
    FOR_FILES (file, plan->inputs)
        if (g_str_has_prefix(file.name, INPUT_ASSETS "/"))
            json_object_del(checksums, file.name);
}

static bool has_been_edited(const SyncSet *spec, const Plan *plan)
{
    const TrainArgs *args = &spec->train->args;
    g_autoptr(SyncSet) earlier = run_record_read(spec->output_dir, NULL);
    g_autoptr(Provenance) run = earlier ? provenance_decode(earlier->train->provenance, NULL) : NULL;
    bool is_rate_constant = args->lr_scheduler_type == SCHEDULE_CONSTANT && args->scheduler.type == SCHEDULER_TRAINER;

    /* Another micro batch rounds otherwise. */
    return plan->continues ||
           (run && (run->edited || earlier->ranks.max != spec->ranks.max ||
                    earlier->train->args.per_device_train_batch_size != args->per_device_train_batch_size ||
                    (run->max_steps != plan->max_steps && !is_rate_constant)));
}

json_t *run_record_new(const SyncSet *applied, const Plan *plan, bool goes_on)
{
    g_autoptr(SyncSet) spec = fitted_spec(applied, plan->fit);
    const json_t *given = json_object_get(spec->json, "spec");
    json_t *train = resolve_train(spec, plan);
    const char *start = json_get_string(json_object_get(train, "args"), "resume_from_checkpoint");
    g_autoptr(json_t) checksums = provenance_checksums(plan->inputs, start), canonical = json_copy(spec->json);
    Provenance run = {
        SPIN_VERSION, plan->hub, checksums, plan->rows, plan->max_steps, goes_on && has_been_edited(spec, plan), UNSET};

    if (identity_is_of_first_release(plan->identity))
        keep_first_release(train, checksums, plan);
    json_object_set_new(train, "provenance", provenance_encode(&run));
    json_object_set_new(canonical, "metadata", json_pack("{s:s}", "name", spec->name));
    json_object_set_new(canonical, "spec",
                        json_pack("{s:O, s:O, s:o*, s:o}", "ranks", json_object_get(given, "ranks"), "resources",
                                  json_object_get(given, "resources"), "env", variables_of_arithmetic(spec->env),
                                  "train", train));
    return spec_as_typed(syncset_fields, canonical);
}

/* Times are left out, so that a repeated run has the same record. */
static json_t *scores_at(int64_t step, const json_t *evaluations)
{
    g_autoptr(json_t) scores = json_object();
    MetricRecord record;

    for (size_t i = 0; i < json_array_size(evaluations); i++) {
        if (!metric_record_decode(json_array_get(evaluations, i), &record) || record.step != step || !record.eval_set)
            continue;

        json_t *figures = json_object();
        for (Metric metric = 0; metric < N_METRICS; metric++)
            if (record.has[metric] && isfinite(record.values[metric]) && metric != METRIC_EVAL_RUNTIME &&
                g_str_has_prefix(metric_keys[metric], "eval_"))
                json_object_set(figures, metric_keys[metric] + strlen("eval_"),
                                json_object_get(record.json, metric_keys[metric]));
        json_object_set_new(scores, record.eval_set, figures);
    }
    return json_object_size(scores) ? g_steal_pointer(&scores) : NULL;
}

char *run_record_format(const json_t *record, int64_t step, const json_t *evaluations)
{
    g_autoptr(json_t) document = json_deep_copy(record);
    json_t *train = json_object_get(json_object_get(document, "spec"), "train");
    g_autoptr(Provenance) run = provenance_decode(json_object_get(train, "provenance"), NULL);

    run->step = step;
    run->scores = scores_at(step, evaluations);
    json_object_set_new(train, "provenance", provenance_encode(run));

    g_autofree char *body = json_to_yaml(document), *text = g_strconcat(HEADING "\n", body, NULL);
    return seal(text, strlen(text));
}
