/* Which fields of `spec.train.data` go with the task and with each other. */
#include "syncset/spec/document.h"

#define DATA "spec.train.data"

/* The section, or one of its entries. */
typedef struct {
    const Document *document;
    const TrainSpec *train;
    const char *path;
} Scope;

static bool G_GNUC_PRINTF(3, 4) refuse_key(const Scope *scope, const char *key, const char *format, ...)
{
    g_autofree char *path = g_strjoin(".", scope->path, key, NULL);
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return REFUSE(scope->document, path, "%s", cause);
}

static bool check_table(const Scope *scope, const TableSpec *table)
{
    if (table->delimiter && !table_spec_delimiter(table))
        return refuse_key(
            scope, "delimiter",
            "expected one ASCII character other than a double quote or a line end, such as \";\" or \"\\t\"");
    return !table->column_names || json_array_size(table->column_names) > 0 ||
           refuse_key(scope, "column_names", "names no column");
}

static bool check_chat_columns(const Scope *scope, const DataSpec *data)
{
    bool has_prompt = data->prompt || data->completion;
    const char *key = data->messages || has_prompt ? data_stated_column(data) : data->tools ? "tools" : NULL;

    if (key && scope->train->task != TASK_CAUSAL_LM && (has_prompt || !task_rules[scope->train->task].takes_label))
        return refuse_key(scope, key, "this goes with \"task: causal_lm\"; %s names its columns in \"text\" and \"%s\"",
                          task_names[scope->train->task],
                          task_rules[scope->train->task].takes_label ? "label" : "target");
    if (data->messages && has_prompt)
        return refuse_key(scope, key, "give this, or \"prompt\" and \"completion\", not both");
    return !key || !(data->text || data->target || data->text_pair) ||
           refuse_key(scope, key, "give this or \"%s\", not both; an entry of \"train\" can name its own columns",
                      data->text     ? "text"
                      : data->target ? "target"
                                     : "text_pair");
}

static bool check_pair_columns(const Scope *scope, const DataSpec *data)
{
    DataSpec others = *data;

    others.prompt = others.chosen = others.rejected = NULL;
    if (data_stated_column(&others))
        return refuse_key(scope, data_stated_column(&others),
                          "%s names its columns in \"prompt\", \"chosen\" and \"rejected\"",
                          scope->train->task == TASK_DPO ? "dpo" : "a reward model");
    return g_ascii_strcasecmp(data->chosen ?: "chosen", data->rejected ?: "rejected") != 0 ||
           refuse_key(scope, data->rejected ? "rejected" : "chosen",
                      "\"chosen\" and \"rejected\" name the same column");
}

static bool check_columns(const Scope *scope, const DataSpec *data)
{
    const TaskRules *rules = &task_rules[scope->train->task];

    if (rules->takes_pairs || (rules->takes_label && (data->chosen || data->rejected)))
        return check_pair_columns(scope, data);
    if (data->chosen || data->rejected)
        return refuse_key(scope, data->chosen ? "chosen" : "rejected",
                          "this goes with \"task: dpo\"; to train on one column of answers, name it as \"completion\"");
    if (!rules->takes_label && (data->label || data->text_pair))
        return refuse_key(scope, data->label ? "label" : "text_pair", "this goes with \"task: classification\"; %s",
                          data->label ? "to have a model write the label, name it as \"target\""
                                      : "to join two columns, make \"text\" a template such as \"{first} {second}\"");
    if (rules->takes_label && data->target)
        return refuse_key(scope, "target", "%s has no target text; name the class as \"label\"",
                          task_names[scope->train->task]);
    return check_chat_columns(scope, data);
}

static bool check_reading(const Scope *scope, const DataSpec *data)
{
    bool has_sound_columns = check_columns(scope, data);

    return check_table(scope, &data->table) && has_sound_columns;
}

static bool check_entry(const Scope *scope, const DataEntry *entry, bool may_weigh)
{
    const HubDatasetSpec *hub = &entry->hub;
    const char *hub_key = hub->name       ? "name"
                          : hub->data_dir ? "data_dir"
                          : hub->split    ? "split"
                          : hub->revision ? "revision"
                                          : NULL;

    if (entry->path && hub->dataset)
        return refuse_key(scope, "dataset", "give this or \"path\", not both");
    if (!hub->dataset && !json_is_string(entry->path) && !json_array_size(entry->path))
        return refuse_key(scope, NULL, "\"path\" or \"dataset\" is missing");
    if (hub_key && !hub->dataset)
        return refuse_key(scope, hub_key, "this goes with \"dataset\", the id of a data set on the Hub");
    if (entry->weight != UNSET && !may_weigh)
        return refuse_key(scope, "weight", "only entries of \"train\" have one; validation counts each row once");
    return check_reading(scope, &entry->data);
}

/* Counts the entries without a target, and those with one. */
static bool check_source(const Scope *section, const char *key, json_t *source, size_t by_target[2])
{
    const DataSpec *data = &section->train->data;
    size_t count = data_entry_count(source), weightless = 0;
    bool is_sound = true;

    for (size_t i = 0; i < count; i++) {
        DataEntry entry = data_entry(data, source, i);
        g_autofree char *path =
            json_is_object(source) ? g_strconcat(DATA ".", key, NULL) : g_strdup_printf(DATA ".%s[%zu]", key, i);

        is_sound &= check_entry(&(Scope){section->document, section->train, path}, &entry, g_str_equal(key, "train"));
        by_target[entry.data.target != NULL]++;
        weightless += entry.weight == 0;
    }
    return (count == 0 || weightless < count || refuse_key(section, key, "every weight is 0")) && is_sound;
}

static bool check_sources(const Scope *section)
{
    const DataSpec *data = &section->train->data;
    size_t by_target[2] = {0};
    bool is_sound = check_source(section, "train", data->train, by_target);
    const char *name;
    json_t *source;

    is_sound &= check_source(section, "validation", data->validation, by_target);
    json_object_foreach (data->validation_sets, name, source) {
        g_autofree char *key = g_strconcat("validation_sets.", name, NULL);

        is_sound &= check_source(section, key, source, by_target);
    }
    if (task_rules[section->train->task].needs_target && by_target[false])
        is_sound = refuse_key(section, NULL, "%s needs \"target\", the column of what the model should write%s",
                              task_names[section->train->task],
                              data->target ? ", also in an entry that names its own columns" : "");
    if (data->max_target_length != UNSET && !data->target && !by_target[true])
        is_sound = refuse_key(section, "max_target_length", "this goes with \"target\"");
    return is_sound;
}

static bool is_date(const char *text)
{
    g_autofree char *midnight = g_strconcat(text, "T00:00:00Z", NULL);
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(midnight, NULL);

    return time && g_regex_match_simple("\\A\\d{4}-\\d\\d-\\d\\d\\z", text, 0, 0);
}

static bool check_options(const Scope *section)
{
    const DataSpec *data = &section->train->data;
    const TaskRules *rules = &task_rules[section->train->task];
    const char *template_key = data->chat_template ? "chat_template" : data->template_date ? "template_date" : NULL;
    const char *causal_key = template_key && !rules->takes_pairs && !rules->takes_label ? template_key
                             : data->score != SCORE_ASSISTANT                           ? "score"
                                                                                        : NULL;
    bool is_sound = true;

    if (causal_key && section->train->task != TASK_CAUSAL_LM)
        is_sound = refuse_key(section, causal_key, "this goes with \"task: causal_lm\"");
    if (data->add_eos == ADD_EOS_TRUE && rules->takes_label)
        is_sound =
            refuse_key(section, "add_eos", "a classifier writes no text, so it has no use for an end token%s",
                       data->chosen || data->rejected
                           ? "; to have it read one, write it in \"chosen\" and \"rejected\", as in \"{chosen}</s>\""
                           : "");
    if (data->packing && section->train->task != TASK_CAUSAL_LM)
        is_sound =
            refuse_key(section, "packing", "rows with a %s cannot be packed in %s; they are never padded in any case",
                       rules->takes_label   ? "label"
                       : rules->takes_pairs ? "pair of answers"
                                            : "target",
                       task_names[section->train->task]);
    if (data->template_date && !is_date(data->template_date))
        is_sound = refuse_key(section, "template_date", "expected a day such as 2025-01-31");
    return is_sound;
}

bool check_data(const Document *document, const TrainSpec *train)
{
    Scope section = {document, train, DATA};

    /* The entries would repeat the section's faults. */
    bool is_sound = check_reading(&section, &train->data) && check_sources(&section);

    return check_options(&section) && is_sound;
}
