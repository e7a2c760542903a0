#include "cmd/spin-dashboard/api.h"

#include <fcntl.h>

#include "cmd/spin-dashboard/client.h"
#include "cmd/spin-dashboard/curves.h"
#include "cmd/spin-dashboard/log_window.h"
#include "syncset/base/files.h"
#include "syncset/base/units.h"
#include "syncset/protocol/home.h"
#include "syncset/run/metrics.h"
#include "syncset/spec/spec.h"

enum {
    MOST_CURVES_KEPT = 32,
    MOST_POINTS = 500,
    CURVE_DIGITS = 6,
};

/* JavaScript's numbers are exact up to here. */
#define LARGEST_NUMBER (INT64_C(1) << 53)

struct Api {
    char *home;
    Line *line;
    GQueue curves; /* the last used first */
};

Api *api_new(const char *home)
{
    Api *api = g_new(Api, 1);

    *api = (Api){g_strdup(home), line_new(home)};
    return api;
}

void api_free(Api *api)
{
    g_queue_clear_full(&api->curves, (GDestroyNotify)curves_free);
    line_free(api->line);
    g_free(api->home);
    g_free(api);
}

static int64_t number_or(const json_t *parameters, const char *key, int64_t otherwise)
{
    return json_object_get(parameters, key) ? json_get_int(parameters, key) : otherwise;
}

/* The browser's clock may be another machine's. */
static json_t *with_time(json_t *result)
{
    json_object_set_new(result, "now", json_real((double)g_get_real_time() / G_USEC_PER_SEC));
    return result;
}

static json_t *get_overview(Api *api, json_t *parameters, GError **error)
{
    return with_time(line_ask(api->line, "overview", parameters, error));
}

static json_t *get_job(Api *api, json_t *parameters, GError **error)
{
    g_autoptr(json_t) job = line_ask(api->line, "job", parameters, error);
    json_t *events = job ? line_ask(api->line, "events", parameters, error) : NULL;

    return events ? with_time(json_pack("{s:O, s:o}", "job", job, "events", events)) : NULL;
}

static Curves *curves_of(Api *api, const char *path)
{
    GList *kept = api->curves.head;

    while (kept && !g_str_equal(curves_path(kept->data), path))
        kept = kept->next;

    Curves *curves = kept ? kept->data : curves_new(path);
    g_queue_remove(&api->curves, curves);
    g_queue_push_head(&api->curves, curves);
    if (api->curves.length > MOST_CURVES_KEPT)
        curves_free(g_queue_pop_tail(&api->curves));
    return curves;
}

static json_t *get_curves(Api *api, json_t *parameters, GError **error)
{
    g_autoptr(json_t) job = line_ask(api->line, "job", parameters, error);
    g_autofree char *path = job ? metrics_path(json_get_string(job, "output_dir")) : NULL;
    Curves *curves = path ? curves_of(api, path) : NULL;
    bool has_more;

    if (!curves || !curves_read_on(curves, &has_more, error))
        return NULL;

    json_t *result = json_pack("{s:I, s:b}", "edition", (json_int_t)curves_edition(curves), "more", has_more);
    if (number_or(parameters, "known", UNSET) != curves_edition(curves))
        json_object_update_new(result,
                               curves_summary(curves, number_or(parameters, "from", 0),
                                              number_or(parameters, "to", LARGEST_NUMBER),
                                              CLAMP(number_or(parameters, "points", MOST_POINTS), 2, MOST_POINTS)));
    return result;
}

static char *attempt_folder(const Api *api, const json_t *parameters)
{
    return home_attempt(api->home, json_get_int(parameters, "id"), number_or(parameters, "attempt", 1));
}

static json_t *get_log(Api *api, json_t *parameters, GError **error)
{
    g_autofree char *folder = attempt_folder(api, parameters);

    return log_window(folder, json_get_int(parameters, "rank"), number_or(parameters, "from", UNSET),
                      number_or(parameters, "before", UNSET), error);
}

static bool open_whole_log(const Api *api, const json_t *parameters, Answer *answer, GError **error)
{
    g_autofree char *folder = attempt_folder(api, parameters);
    g_autofree char *path = log_path(folder, json_get_int(parameters, "rank"));

    *answer = (Answer){.bytes = file_size(path)};
    if (answer->bytes < 0)
        return fail(error, SPIN_ERROR_INPUT, "that rank has no log");
    answer->file = open(path, O_RDONLY | O_CLOEXEC);
    return answer->file >= 0 || fail_errno(error, "cannot read %s", path);
}

typedef struct {
    const char *name;
    json_t *(*get)(Api *api, json_t *parameters, GError **error); /* NULL for the whole log */
    const char *text, *numbers[6];                                /* its parameters */
} Question;

static const Question questions[] = {
    {"overview", get_overview, "find", {"live", "queue", "ended", "nodes"}},
    {"job", get_job, "name", {"after"}},
    {"curves", get_curves, "name", {"from", "to", "points", "known"}},
    {"log", get_log, NULL, {"id", "attempt", "rank", "from", "before"}},
    {"whole-log", NULL, NULL, {"id", "attempt", "rank"}},
};

/* Only what the question lists gets as far as the controller. */
static bool read_parameters(const Question *question, const json_t *query, json_t *parameters, GError **error)
{
    const char *key;
    json_t *value;
    int64_t number;

    json_object_foreach ((json_t *)query, key, value) {
        if (g_strcmp0(key, question->text) == 0)
            json_object_set(parameters, key, value);
        else if (!g_strv_contains(question->numbers, key))
            return fail(error, SPIN_ERROR_INPUT, "%s has no parameter \"%s\"", question->name, key);
        else if (parse_count(json_string_value(value), LARGEST_NUMBER, &number))
            json_object_set_new(parameters, key, json_integer(number));
        else
            return fail(error, SPIN_ERROR_INPUT, "%s must be a whole number", key);
    }
    return true;
}

bool api_answer(Api *api, const char *name, const json_t *query, Answer *answer, GError **error)
{
    for (const Question *question = questions; question < questions + G_N_ELEMENTS(questions); question++) {
        if (!g_str_equal(question->name, name))
            continue;

        g_autoptr(json_t) parameters = json_object();
        if (!read_parameters(question, query, parameters, error))
            return false;
        if (!question->get)
            return open_whole_log(api, parameters, answer, error);

        g_autoptr(json_t) result = question->get(api, parameters, error);
        size_t digits = question->get == get_curves ? JSON_REAL_PRECISION(CURVE_DIGITS) : JSON_AS_TYPED;
        *answer = (Answer){result ? json_dumps(result, JSON_COMPACT | digits) : NULL};
        return result;
    }
    return fail(error, SPIN_ERROR_INPUT, "there is no such question");
}
