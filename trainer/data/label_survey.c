#include "trainer/data/label_survey.h"

#include <math.h>

#include "trainer/data/chunk.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/label_lists.h"

/* Of each file. A later row that does not fit is refused with its place. */
#define SURVEYED_ROWS 10000
/* If fewer than one in so many numbers has a fraction, those may be typos among classes. */
#define RAREST_FRACTIONS 20

typedef struct {
    Reading reading;
    const DataFormat *format;
    const Layout *layout;
    LabelSurvey *survey;
    int64_t records;
} Surveyor;

void label_survey_clear(LabelSurvey *survey)
{
    g_free(survey->example);
    g_strfreev(survey->columns);
}

static void add_cell(LabelSurvey *survey, const char *cell)
{
    g_auto(GStrv) items = label_cell_split(cell);
    int64_t length = g_strv_length(items);
    double value;

    if (label_items_are_marks(items)) {
        survey->marked++;
        return;
    }
    survey->length = survey->rows++ ? survey->length : length;
    survey->is_ragged |= length != survey->length;
    survey->lists += label_cell_has_brackets(cell);
    for (char **item = items; *item; item++) {
        bool is_number = label_item_number(*item, &value);

        survey->numbers += is_number;
        survey->names += !is_number;
        survey->fractions += is_number && isfinite(value) && value != floor(value);
        survey->has_negatives |= is_number && value < 0;
        survey->exceeds_unit |= is_number && value != -1 && (value < 0 || value > 1);
    }
}

static bool take_row(Reading *reading, Text row, int64_t line, GError **error)
{
    Surveyor *s = (Surveyor *)reading;
    g_autoptr(json_t) record = text_is_blank(row) ? NULL : s->format->parse_row(reading, row, &line, NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    Filled filled;

    s->records += record != NULL;
    if (record && layout_read_label(s->layout, record, text, &filled, NULL) && filled == FILLED_TEXT &&
        !g_str_equal(g_strstrip(text->str), "-")) {
        add_cell(s->survey, text->str);
        if (!s->survey->example) {
            g_autofree char *shown = shorten_name(text->str);
            g_autofree char *place = describe_origin(reading->path, s->format, (RowOrigin){0, line, s->records});

            s->survey->example = g_strdup_printf("%s: the label %s", place, shown);
        }
    }
    return s->records < SURVEYED_ROWS || fail(error, SPIN_ERROR_INPUT, "there are enough rows");
}

static GStrv list_columns(const RowTemplate *template)
{
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    g_autoptr(GStrvBuilder) columns = g_strv_builder_new();
    guint first;

    row_template_list_columns(template, all);
    for (guint i = 0; i < all->len; i++)
        if (g_ptr_array_find_with_equal_func(all, all->pdata[i], g_str_equal, &first) && first == i)
            g_strv_builder_add(columns, all->pdata[i]);
    return g_strv_builder_end(columns);
}

void label_survey_add(LabelSurvey *survey, const CorpusSettings *settings, const DataSource *source)
{
    g_autoptr(Layout) layout = layout_new(settings, source, NULL);
    g_autoptr(GError) ignored = NULL;

    if (!layout || !layout->templates[USE_LABEL])
        return;

    Surveyor s = {
        {source->path, (const char *const *)layout->wanted->pdata, settings->field, settings->table, take_row},
        source->format,
        layout,
        survey};

    layout->takes_label_lists = true;
    survey->columns = survey->columns ?: list_columns(layout->templates[USE_LABEL]);
    source->format->read(&s.reading, &ignored);
    g_strfreev(s.reading.header);
}

/* A few words among numbers, such as "n/a", are faults of their rows. */
static bool has_numbers(const LabelSurvey *survey)
{
    return survey->numbers > survey->names;
}

bool label_survey_problem(const LabelSurvey *survey, ProblemType *problem, GError **error)
{
    bool has_reals = has_numbers(survey) && survey->fractions > 0;

    if (2 * survey->lists <= survey->rows) {
        *problem = has_reals && survey->fractions * RAREST_FRACTIONS >= survey->numbers ? PROBLEM_REGRESSION
                                                                                        : PROBLEM_SINGLE_LABEL;
        return true;
    }
    *problem = has_reals ? PROBLEM_REGRESSION : PROBLEM_MULTI_LABEL;
    if (!has_numbers(survey) || has_reals == (survey->exceeds_unit || survey->has_negatives) ||
        (survey->is_ragged && !has_reals))
        return true;
    return fail(error, SPIN_ERROR_INPUT,
                "%s could be scores or %s; set train.problem_type to regression or to multi_label_classification",
                survey->example, has_reals ? "the probabilities of labels" : "the ids of labels");
}

bool label_survey_finds_values(const LabelSurvey *survey, KnownLabels known)
{
    int64_t count = known.names ? g_strv_length((GStrv)known.names) : known.count;

    if (known.problem != PROBLEM_MULTI_LABEL || !has_numbers(survey) || survey->fractions > 0)
        return known.problem == PROBLEM_REGRESSION || (known.problem == PROBLEM_MULTI_LABEL && has_numbers(survey));
    return !survey->is_ragged && !survey->exceeds_unit &&
           (survey->length > 1 || count == 1 || (count == 0 && survey->lists == 0));
}
