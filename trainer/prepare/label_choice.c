#include "trainer/prepare/label_choice.h"

#include "trainer/data/label_survey.h"
#include "trainer/data/warnings.h"
#include "trainer/model/families/labels.h"
#include "trainer/model/model.h"

static void set_names(LabelChoice *choice, GStrv names)
{
    g_strfreev(choice->names);
    choice->names = g_strdupv(names);
    choice->known.names = (const char *const *)choice->names;
    model_set_labels(choice->config, choice->known.names);
}

LabelChoice label_choice_new(const TrainSpec *spec, json_t *config)
{
    GStrv names = model_label_names(config);
    KnownLabels known = {(const char *const *)names, model_label_count(config), .problem = model_problem_type(config)};

    return (LabelChoice){spec, config, names, known,
                         .is_open = !json_object_get(config, "problem_type") && known.problem == PROBLEM_SINGLE_LABEL};
}

void label_choice_clear(LabelChoice *choice)
{
    g_strfreev(choice->names);
}

static int64_t stated_count(const LabelChoice *choice)
{
    return json_get_int(choice->spec->model.config, "num_labels");
}

bool label_choice_take_pairs(LabelChoice *choice, GError **error)
{
    const json_t *stated = choice->spec->model.config;

    if (!model_family(choice->config)->kind->is_causal)
        return fail(error, SPIN_ERROR_INPUT,
                    "chosen and rejected answers train a head on a decoder, such as llama or gpt2, and %s is none",
                    json_get_string(choice->config, "model_type"));
    if ((json_get_string(stated, "problem_type") && choice->known.problem != PROBLEM_REGRESSION) ||
        stated_count(choice) > 1 || json_object_size(json_object_get(stated, "id2label")) > 1 ||
        json_object_size(json_object_get(stated, "label2id")) > 1)
        return fail(
            error, SPIN_ERROR_INPUT,
            "chosen and rejected answers train one score; leave out problem_type, and the labels in model.config");
    if (!choice->names || choice->known.count != 1)
        set_names(choice, (char *[]){"LABEL_0", NULL});
    choice->known.problem = PROBLEM_REGRESSION;
    choice->has_pairs = true;
    choice->is_open = false;
    return true;
}

static LabelSurvey survey_entries(const GPtrArray *entries)
{
    LabelSurvey survey = {0};

    FOR_EACH (CorpusEntry, entry, entries)
        FOR_EACH (DataSource, source, entry->sources)
            label_survey_add(&survey, &entry->settings, source);
    return survey;
}

/* Values that are taken from several columns are named after those. */
static void look_at_values(LabelChoice *choice, const GPtrArray *entries)
{
    g_auto(LabelSurvey) survey = survey_entries(entries);
    KnownLabels *known = &choice->known;
    int64_t columns = survey.columns ? g_strv_length(survey.columns) : 0;

    known->are_values = label_survey_finds_values(&survey, *known);
    choice->has_marks = known->problem == PROBLEM_REGRESSION && survey.marked && !survey.has_negatives &&
                        (survey.exceeds_unit || survey.fractions || !survey.rows);
    if (!known->are_values || known->names)
        return;
    known->count = stated_count(choice)
                       ?: known->problem == PROBLEM_REGRESSION && !survey.lists ? 1
                      : columns > 1 && survey.lists                             ? columns
                                                                                : MAX(survey.length, 1);
    if (known->count > 1 && columns == known->count)
        set_names(choice, survey.columns);
}

void label_choice_instruct(LabelChoice *choice, const GPtrArray *entries)
{
    if (choice->known.problem != PROBLEM_SINGLE_LABEL && !choice->has_pairs)
        look_at_values(choice, entries);
    FOR_EACH (CorpusEntry, entry, entries)
        entry->settings.labels = choice->known;
}

bool label_choice_reconsider(LabelChoice *choice, const GPtrArray *entries, GError **fault)
{
    if (!choice->is_open || !g_error_matches(*fault, SPIN_ERROR, SPIN_ERROR_INPUT))
        return false;

    g_auto(LabelSurvey) survey = survey_entries(entries);
    GError *doubt = NULL;
    ProblemType problem;

    choice->is_open = false;
    if (!label_survey_problem(&survey, &problem, &doubt)) {
        g_error_free(*fault);
        *fault = doubt;
        return false;
    }
    /* A model that has classes is not turned into another by a fraction among them. */
    if (problem == PROBLEM_SINGLE_LABEL || (problem == PROBLEM_REGRESSION && choice->known.count && !survey.lists))
        return false;
    choice->known.problem = problem;
    g_clear_error(fault);
    return true;
}

static bool check_metric(const LabelChoice *choice, GError **error)
{
    static const char *const of_pairs[] = {"loss", "accuracy", NULL};
    static const char *const of_problems[][5] = {
        [PROBLEM_SINGLE_LABEL] = {"loss", "accuracy", "f1"},
        [PROBLEM_MULTI_LABEL] = {"loss", "accuracy", "f1", "f1_micro"},
        [PROBLEM_REGRESSION] = {"loss", "mse", "pearson", "spearman"},
    };
    const char *const *metrics = choice->has_pairs ? of_pairs : of_problems[choice->known.problem];
    const char *metric = choice->spec->args.metric_for_best_model;
    g_autofree char *listed = g_strjoinv(", ", (char **)metrics);

    for (; metric && *metrics; metrics++)
        if (g_str_has_suffix(metric, *metrics))
            return true;
    return !metric || fail(error, SPIN_ERROR_INPUT, "args.metric_for_best_model: %s has only these metrics: %s",
                           choice->has_pairs ? "a reward model" : problem_type_names[choice->known.problem], listed);
}

bool label_choice_adopt(LabelChoice *choice, const char *key, const RowSummary *summary, GPtrArray *notes,
                        GError **error)
{
    choice->is_open = false;
    json_object_set_new(choice->config, "problem_type", json_string(problem_type_names[choice->known.problem]));
    if (!check_metric(choice, error))
        return false;
    if (choice->has_marks)
        g_ptr_array_add(notes, g_strdup_printf("%s: -1 is read as a score, and no other is below 0; leave a cell blank "
                                               "for a row without one",
                                               key));
    if (choice->names)
        return true;
    if (!choice->known.are_values && !check_learnt_labels(key, summary, stated_count(choice), error))
        return false;
    set_names(choice, summary->data.labels);
    choice->known.count = 0;
    choice->known.are_learnt = !choice->known.are_values;
    warn_about_labels(notes, key, choice->known.names);
    return true;
}
