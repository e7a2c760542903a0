#include "trainer/export/model_card.h"

#include "syncset/run/provenance.h"
#include "syncset/spec/spec_yaml.h"

/* Markdown and HTML give a meaning to no other characters. */
static void append_text(GString *page, const char *text)
{
    for (; *text; text++) {
        if (strchr("\\`*_[]<>|&~$!#:@", *text))
            g_string_append_c(page, '\\');
        g_string_append_c(page, g_ascii_iscntrl(*text) ? ' ' : *text);
    }
}

/* A text such as "/think {question}" is no path. */
static const char *without_folder(const char *text)
{
    return *text == '/' && strchr(text + 1, '/') ? strrchr(text, '/') + 1 : text;
}

static void remove_folders(json_t *value)
{
    const char *key;
    json_t *inner;
    size_t i;

    if (json_is_string(value))
        json_string_set(value, without_folder(json_string_value(value)));
    json_object_foreach (value, key, inner)
        remove_folders(inner);
    json_array_foreach (value, i, inner)
        remove_folders(inner);
}

static const char *base_of(const ModelCard *card)
{
    const ModelSpec *model = card->record ? &card->record->train->model : NULL;

    return card->base ?: model && model->init == INIT_PRETRAINED ? model->from : NULL;
}

static json_t *list_hub_data_sets(const DataSpec *data)
{
    g_autoptr(json_t) ids = json_array();

    for (size_t i = 0; i < data_entry_count(data->train); i++)
        json_array_append_new(ids, json_string(data_entry(data, data->train, i).hub.dataset));
    return json_array_size(ids) ? g_steal_pointer(&ids) : NULL;
}

static void append_front_matter(GString *page, const ModelCard *card)
{
    /* The Hub has no tag for sequence-to-sequence models as such. */
    static const char *const pipelines[] = {[TASK_CAUSAL_LM] = "text-generation",
                                            [TASK_CLASSIFICATION] = "text-classification",
                                            [TASK_DPO] = "text-generation"};
    const TrainSpec *train = card->record ? card->record->train : NULL;
    const char *base = base_of(card);
    g_autoptr(json_t) keys = json_pack(
        "{s:s, s:s*, s:s*, s:o*, s:[s, s*]}", "library_name", card->is_adapter ? "peft" : "transformers",
        "pipeline_tag", train ? pipelines[train->task] : NULL, "base_model", base && is_hub_id(base) ? base : NULL,
        "datasets", train ? list_hub_data_sets(&train->data) : NULL, "tags", "spin", card->is_adapter ? "lora" : NULL);
    g_autofree char *yaml = json_to_yaml(keys);

    g_string_append_printf(page, "---\n%s---\n", yaml);
}

static void append_summary(GString *page, const ModelCard *card)
{
    const char *base = base_of(card), *kind = card->is_adapter ? "LoRA adapter" : "Model";

    g_string_append(page, "\n# ");
    append_text(page, card->record ? card->record->name : kind);
    g_string_append_printf(page, "\n\nA %s in %s", card->is_adapter ? kind : "model", dtypes[card->dtype].torch);
    g_string_append(page, !base ? "" : card->is_adapter ? ", for " : ", fine-tuned from ");
    if (base && is_hub_id(base))
        g_string_append_printf(page, "[`%s`](https://huggingface.co/%s)", base, base);
    else if (base)
        append_text(page, without_folder(base));
    g_string_append(page, ".\n");
}

static void append_data(GString *page, const DataSpec *data, const Provenance *run)
{
    g_string_append_printf(page, "\n## Training\n\nSpin ");
    append_text(page, run->spin);
    g_string_append(page, " trained it");
    if (run->step != UNSET)
        g_string_append_printf(page, " for %" G_GINT64_FORMAT " step%s", run->step, run->step == 1 ? "" : "s");
    g_string_append_printf(page, ", on %" G_GINT64_FORMAT " row%s from:\n\n", run->rows, run->rows == 1 ? "" : "s");
    for (size_t i = 0; i < data_entry_count(data->train); i++) {
        DataEntry entry = data_entry(data, data->train, i);
        g_autoptr(json_t) names = entry.hub.dataset           ? json_pack("[s]", entry.hub.dataset)
                                  : json_is_array(entry.path) ? json_incref(entry.path)
                                                              : json_pack("[O]", entry.path);

        for (size_t j = 0; j < json_array_size(names); j++) {
            g_string_append(page, "- ");
            append_text(page, without_folder(json_string_value(json_array_get(names, j))));
            g_string_append_c(page, '\n');
        }
    }
}

static bool is_about_reports(const char *argument)
{
    return g_str_has_prefix(argument, "logging_") || g_str_has_prefix(argument, "save_") || strstr(argument, "eval_") ||
           g_str_equal(argument, "report_to");
}

static void append_settings(GString *page, const SyncSet *record, const Provenance *run)
{
    g_autoptr(json_t) copy = json_deep_copy(record->json), typed = spec_as_typed(syncset_fields, copy);
    json_t *train = json_object_get(json_object_get(typed, "spec"), "train"), *args = json_object_get(train, "args");
    g_autoptr(GString) fence = g_string_new("```");
    const char *key;
    json_t *value;
    void *next;

    json_object_del(train, "provenance");
    json_object_foreach_safe (args, next, key, value)
        if (is_about_reports(key))
            json_object_del(args, key);
    remove_folders(train);

    g_autofree char *yaml = json_to_yaml(train);
    while (strstr(yaml, fence->str))
        g_string_append(fence, "```");
    g_string_append_printf(page, "\nIt ran on %" G_GINT64_FORMAT " rank%s, %s these settings:\n\n%syaml\n%s%s\n",
                           record->ranks.max, record->ranks.max == 1 ? "" : "s",
                           run->edited ? "and was edited on the way. It ended with" : "with", fence->str, yaml,
                           fence->str);
}

static void append_scores(GString *page, json_t *scores)
{
    const char *set, *metric;
    json_t *figures, *value;

    if (json_object_size(scores))
        g_string_append(page, "\n## Scores\n\n| Set | Metric | Value |\n|---|---|---|\n");
    json_object_foreach (scores, set, figures)
        json_object_foreach (figures, metric, value) {
            g_string_append(page, "| ");
            append_text(page, set);
            g_string_append(page, " | ");
            append_text(page, metric);
            g_string_append_printf(page, json_is_real(value) ? " | %.4f |\n" : " | %.0f |\n", json_number_value(value));
        }
}

char *model_card(const ModelCard *card)
{
    g_autoptr(Provenance) run = card->record ? provenance_decode(card->record->train->provenance, NULL) : NULL;
    GString *page = g_string_new(NULL);

    append_front_matter(page, card);
    append_summary(page, card);
    if (run) {
        append_scores(page, run->scores);
        append_data(page, &card->record->train->data, run);
        append_settings(page, card->record, run);
    }
    return g_string_free(page, false);
}
