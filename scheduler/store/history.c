/* Reading what is stored of all jobs, one row at a time. */
#include "scheduler/store/internal.h"

typedef struct {
    union {
        SummaryVisitor summary;
        PlanVisitor plan;
        EventVisitor event;
    };
    void *data;
} Reader;

static Phase column_phase(Row *row, int column)
{
    Phase phase = 0;

    while (phase < N_PHASES - 1 && !g_str_equal(phase_names[phase], column_text(row, column)))
        phase++;
    return phase;
}

static bool take_summary(Row *row, void *data, GError **error)
{
    const Reader *reader = data;
    g_autoptr(json_t) labels = column_json(row, 4);
    JobSummary job = {sqlite3_column_int64(row, 0),
                      column_text(row, 1),
                      column_text(row, 2),
                      (const char *)sqlite3_column_text(row, 3),
                      labels,
                      column_phase(row, 5),
                      sqlite3_column_int64(row, 6)};

    return reader->summary(&job, reader->data);
}

bool store_read_summaries(Store *store, int64_t after, SummaryVisitor visit, void *data, GError **error)
{
    return database_query(
        store->database,
        "SELECT id, name, output_dir, sweep, labels, phase, changed_ms FROM summaries WHERE id > ? ORDER BY id",
        VALUES(INTEGER(after)), take_summary, &(Reader){.summary = visit, data}, error);
}

static bool take_plan(Row *row, void *data, GError **error)
{
    const Reader *reader = data;
    g_autoptr(json_t) json = column_json(row, 0);
    g_autoptr(Plan) plan = plan_decode(json, error);

    if (plan)
        reader->plan(plan, column_phase(row, 1), reader->data);
    return plan;
}

bool store_read_plans(Store *store, PlanVisitor visit, void *data, GError **error)
{
    return database_query(store->database,
                          "SELECT plan, phase FROM jobs JOIN summaries USING (id) UNION"
                          " SELECT next_plan, phase FROM jobs JOIN summaries USING (id) WHERE next_plan IS NOT NULL",
                          NULL, take_plan, &(Reader){.plan = visit, data}, error);
}

static bool take_event(Row *row, void *data, GError **error)
{
    const Reader *reader = data;
    Event event = {sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3),
                   column_text(row, 4), (char *)column_text(row, 5)};

    return reader->event(sqlite3_column_int64(row, 0), &event, reader->data);
}

bool store_read_events(Store *store, int64_t job, int64_t after, EventVisitor visit, void *data, GError **error)
{
    return database_query(
        store->database,
        "SELECT id, job, attempt, time_ms, type, message FROM events WHERE job = ? AND id > ? ORDER BY id",
        VALUES(INTEGER(job), INTEGER(after)), take_event, &(Reader){.event = visit, data}, error);
}
