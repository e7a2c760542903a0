#include "scheduler/store/store.h"

#include <sqlite3.h>

#include "scheduler/store/rows.h"

static const char *const migrations[] = {
#include "migrations.inc"
};

struct Store {
    char *path;
    sqlite3 *database;
    GHashTable *statements; /* by the address of their SQL */
    char *controller_id;
    Durability durability; /* that the connection is set to */
};

static bool fail_in_store(Store *store, GError **error)
{
    return fail(error, SPIN_ERROR_SYSTEM, "%s: %s", store->path, sqlite3_errmsg(store->database));
}

static bool run_script(Store *store, const char *sql, GError **error)
{
    return sqlite3_exec(store->database, sql, NULL, NULL, NULL) == SQLITE_OK || fail_in_store(store, error);
}

typedef sqlite3_stmt Row;
typedef bool (*RowVisitor)(Row *row, void *data, GError **error);

typedef struct {
    enum {
        VALUE_END,
        VALUE_INTEGER,
        VALUE_TEXT,
        VALUE_JSON,
    } type;
    int64_t integer;
    const char *text;
    json_t *json; /* The query takes it. NULL is SQL's. */
} Value;

#define INTEGER(value) ((Value){VALUE_INTEGER, .integer = (value)})
#define TEXT(value) ((Value){VALUE_TEXT, .text = (value)})
#define JSON(value) ((Value){VALUE_JSON, .json = (value)})
#define VALUES(...) ((const Value[]){__VA_ARGS__, {VALUE_END}})

static void bind(sqlite3_stmt *statement, int index, Value value)
{
    g_autoptr(json_t) json = value.json;

    if (value.type == VALUE_INTEGER)
        sqlite3_bind_int64(statement, index, value.integer);
    else if (value.type == VALUE_TEXT)
        sqlite3_bind_text(statement, index, g_utf8_make_valid(value.text, -1), -1, g_free);
    else
        sqlite3_bind_text(statement, index, json ? json_to_line(json) : NULL, -1, g_free);
}

/* `sql` is a literal, since its statement is kept by its address. `values` and `visit` may be NULL. */
static bool query(Store *store, const char *sql, const Value *values, RowVisitor visit, void *data, GError **error)
{
    sqlite3_stmt *statement = g_hash_table_lookup(store->statements, sql);
    int result;

    if (!statement && sqlite3_prepare_v2(store->database, sql, -1, &statement, NULL) == SQLITE_OK)
        g_hash_table_insert(store->statements, (char *)sql, statement);
    else if (!statement)
        fail_in_store(store, error);
    for (int i = 0; values && values[i].type != VALUE_END; i++) {
        if (statement)
            bind(statement, i + 1, values[i]);
        else
            json_decref(values[i].json);
    }
    if (!statement)
        return false;
    while ((result = sqlite3_step(statement)) == SQLITE_ROW && (!visit || visit(statement, data, error)))
        continue;
    if (result != SQLITE_DONE && result != SQLITE_ROW)
        fail_in_store(store, error);
    sqlite3_reset(statement);
    return result == SQLITE_DONE;
}

static bool execute(Store *store, const char *sql, const Value *values, GError **error)
{
    return query(store, sql, values, NULL, NULL, error);
}

static const char *column_text(Row *row, int column)
{
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

static bool take_integer(Row *row, void *integer, GError **error)
{
    *(int64_t *)integer = sqlite3_column_int64(row, 0);
    return true;
}

static bool take_text(Row *row, void *text, GError **error)
{
    replace_text(text, g_strdup(column_text(row, 0)));
    return true;
}

static bool migrate(Store *store, GError **error)
{
    int64_t stored = 0;

    if (!query(store, "PRAGMA user_version", NULL, take_integer, &stored, error))
        return false;

    size_t version = stored;
    if (version > G_N_ELEMENTS(migrations))
        return fail(error, SPIN_ERROR_INPUT, "%s is from a later release of Spin (format %zu; this one knows %zu)",
                    store->path, version, G_N_ELEMENTS(migrations));
    if (!run_script(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON", error))
        return false;
    for (; version < G_N_ELEMENTS(migrations); version++) {
        g_autofree char *sql =
            g_strdup_printf("BEGIN; %s; PRAGMA user_version = %zu; COMMIT", migrations[version], version + 1);

        if (!run_script(store, sql, error))
            return false;
    }
    return true;
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

static Store *open_database(const char *path, int flags, GError **error)
{
    g_autoptr(Store) store = g_new(Store, 1);

    *store = (Store){g_strdup(path), .statements = g_hash_table_new_full(NULL, NULL, NULL, finalize),
                     .durability = OUTLASTS_POWER_CUT};
    if (sqlite3_open_v2(path, &store->database, flags, NULL) != SQLITE_OK) {
        fail_in_store(store, error);
        return NULL;
    }
    sqlite3_busy_timeout(store->database, 10000);
    return g_steal_pointer(&store);
}

Store *store_open(const char *path, GError **error)
{
    g_autoptr(Store) store = open_database(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, error);

    if (!store || !migrate(store, error) ||
        !query(store, "SELECT id FROM controller", NULL, take_text, &store->controller_id, error))
        return NULL;
    return g_steal_pointer(&store);
}

void store_close(Store *store)
{
    g_hash_table_unref(store->statements);
    sqlite3_close(store->database);
    g_free(store->controller_id);
    g_free(store->path);
    g_free(store);
}

const char *store_controller_id(const Store *store)
{
    return store->controller_id;
}

/* The columns of the queries that load jobs and nodes. */
enum {
    COLUMN_NAME,
    COLUMN_STATE,
    COLUMN_SPEC,
    COLUMN_PLAN,
    COLUMN_NEXT_SPEC,
    COLUMN_NEXT_PLAN,
    COLUMN_ID,
};

static json_t *column_json(Row *row, int column)
{
    return json_loads(column_text(row, column), 0, NULL);
}

static bool is_damaged(Row *row, const GError *cause, GError **error)
{
    return fail(error, SPIN_ERROR_DAMAGED, "%s: the record of \"%s\" is damaged%s%s",
                sqlite3_db_filename(sqlite3_db_handle(row), "main"), column_text(row, COLUMN_NAME), cause ? ": " : "",
                cause ? cause->message : "");
}

/* The plan is in the column after the spec. */
static bool load_definition(Row *row, int column, Definition *definition, GError **error)
{
    g_autoptr(json_t) spec = column_json(row, column), plan = column_json(row, column + 1);

    definition->spec = json_is_object(spec) ? syncset_from_json(spec) : NULL;
    return definition->spec && g_strcmp0(definition->spec->name, column_text(row, COLUMN_NAME)) == 0 &&
           (definition->plan = plan_decode(plan, error));
}

/* The core takes for granted that a live attempt has ranks, on nodes that it knows. */
static bool attempt_is_sound(const Cluster *cluster, const Job *job)
{
    if (job->stage == STAGE_NONE)
        return true;
    FOR_EACH (Member, member, job->members)
        if (!cluster_node(cluster, member->node))
            return false;
    return job->ranks->len > 0;
}

static bool load_job(Row *row, void *cluster, GError **error)
{
    g_autoptr(json_t) state = column_json(row, COLUMN_STATE);
    g_autoptr(GError) cause = NULL;
    Definition definition = {0};

    if (!load_definition(row, COLUMN_SPEC, &definition, &cause)) {
        definition_clear(&definition);
        return is_damaged(row, cause, error);
    }

    Job *job = cluster_add_job(cluster, sqlite3_column_int64(row, COLUMN_ID), definition);
    if (!job_state_decode(job, state, &cause) || !attempt_is_sound(cluster, job) ||
        (*column_text(row, COLUMN_NEXT_SPEC) && !load_definition(row, COLUMN_NEXT_SPEC, &job->next, &cause)))
        return is_damaged(row, cause, error);
    cluster_file_job(cluster, job);
    return true;
}

static bool load_node(Row *row, void *cluster, GError **error)
{
    g_autoptr(json_t) json = column_json(row, COLUMN_SPEC), state = column_json(row, COLUMN_STATE);
    g_autoptr(NodeSpec) spec = json_is_object(json) ? node_spec_from_json(json) : NULL;
    g_autoptr(GError) cause = NULL;

    return (spec && g_strcmp0(spec->name, column_text(row, COLUMN_NAME)) == 0 &&
            codec_decode_into(&node_state_codec, state, cluster_add_node(cluster, g_steal_pointer(&spec)), &cause)) ||
           is_damaged(row, cause, error);
}

Cluster *store_load(Store *store, GError **error)
{
    g_autoptr(Cluster) cluster = cluster_new();

    if (query(store, "SELECT name, state, spec FROM nodes", NULL, load_node, cluster, error) &&
        query(store, "SELECT name, state, spec, plan, next_spec, next_plan, id FROM jobs ORDER BY id", NULL, load_job,
              cluster, error) &&
        query(store, "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", NULL, take_integer, &cluster->last_job_id,
              error))
        return g_steal_pointer(&cluster);
    return NULL;
}

Cluster *store_peek(const char *path)
{
    g_autoptr(Store) store = g_file_test(path, G_FILE_TEST_EXISTS) ? open_database(path, SQLITE_OPEN_READONLY, NULL)
                                                                   : store_open(":memory:", NULL);
    int64_t version = 0;

    if (store)
        query(store, "PRAGMA user_version", NULL, take_integer, &version, NULL);
    return version == G_N_ELEMENTS(migrations) ? store_load(store, NULL) : NULL;
}

static bool save_job(Store *store, Job *job, GError **error)
{
    const Definition *next = &job->next;

    if (!job->redefined)
        return execute(store, "UPDATE jobs SET state = ? WHERE id = ?",
                       VALUES(JSON(job_state_encode(job)), INTEGER(job->id)), error);
    return execute(store,
                   "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE"
                   " SET spec = ?3, plan = ?4, next_spec = ?5, next_plan = ?6, state = ?7",
                   VALUES(INTEGER(job->id), TEXT(job->name), JSON(json_incref(job->now.spec->json)),
                          JSON(plan_encode(job->now.plan)), JSON(next->spec ? json_incref(next->spec->json) : NULL),
                          JSON(next->spec ? plan_encode(next->plan) : NULL), JSON(job_state_encode(job))),
                   error);
}

static bool save_rows(Store *store, const Changes *changes, GError **error)
{
    FOR_EACH (Job, job, changes->removed_jobs)
        if (!execute(store, "DELETE FROM jobs WHERE id = ?", VALUES(INTEGER(job->id)), error))
            return false;
    FOR_EACH (Node, node, changes->removed_nodes)
        if (!execute(store, "DELETE FROM nodes WHERE name = ?", VALUES(TEXT(node->name)), error))
            return false;
    FOR_EACH (Node, node, changes->nodes)
        if (!execute(store, "REPLACE INTO nodes VALUES (?, ?, ?)",
                     VALUES(TEXT(node->name), JSON(json_incref(node->spec->json)),
                            JSON(codec_encode(&node_state_codec, node))),
                     error))
            return false;
    FOR_EACH (Job, job, changes->jobs)
        if (!save_job(store, job, error))
            return false;
    FOR_EACH (Event, event, changes->events)
        if (!execute(store, "INSERT INTO events SELECT NULL, id, ?, ?, ?, ? FROM jobs WHERE id = ?",
                     VALUES(INTEGER(event->time_ms), INTEGER(event->attempt), TEXT(event->type), TEXT(event->message),
                            INTEGER(event->job)),
                     error))
            return false;
    return true;
}

static bool begin(Store *store, Durability durability, GError **error)
{
    const char *setting =
        durability == OUTLASTS_POWER_CUT ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL";

    if (durability != store->durability && !run_script(store, setting, error))
        return false;
    store->durability = durability;
    return execute(store, "BEGIN IMMEDIATE", NULL, error);
}

bool store_save(Store *store, const Changes *changes, Durability durability, GError **error)
{
    if (!changes->jobs->len && !changes->nodes->len && !changes->removed_jobs->len && !changes->removed_nodes->len)
        return true;
    if (begin(store, durability, error) && save_rows(store, changes, error) && execute(store, "COMMIT", NULL, error)) {
        FOR_EACH (Job, job, changes->jobs)
            job->redefined = false;
        return true;
    }
    execute(store, "ROLLBACK", NULL, NULL);
    return false;
}

typedef struct {
    EventVisitor visit;
    void *data;
} EventReader;

static bool take_event(Row *row, void *data, GError **error)
{
    const EventReader *reader = data;
    Event event = {sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3),
                   column_text(row, 4), (char *)column_text(row, 5)};

    reader->visit(sqlite3_column_int64(row, 0), &event, reader->data);
    return true;
}

bool store_read_events(Store *store, int64_t job, int64_t after, EventVisitor visit, void *data, GError **error)
{
    return query(
        store,
        "SELECT id, job, attempt, time_ms, type, message FROM events WHERE job = ? AND id > ? ORDER BY id LIMIT 1000",
        VALUES(INTEGER(job), INTEGER(after)), take_event, &(EventReader){visit, data}, error);
}
