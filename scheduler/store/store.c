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

static void bind(sqlite3_stmt *statement, int index, const json_t *value)
{
    if (json_is_integer(value))
        sqlite3_bind_int64(statement, index, json_integer_value(value));
    else if (json_is_string(value))
        sqlite3_bind_text(statement, index, json_string_value(value), -1, SQLITE_TRANSIENT);
    else if (json_is_null(value))
        sqlite3_bind_null(statement, index);
    else
        sqlite3_bind_text(statement, index, json_to_line(value), -1, g_free);
}

static json_t *read_row(sqlite3_stmt *statement)
{
    json_t *row = json_object();

    for (int i = 0; i < sqlite3_column_count(statement); i++)
        json_object_set_new(row, sqlite3_column_name(statement, i),
                            sqlite3_column_type(statement, i) == SQLITE_INTEGER
                                ? json_integer(sqlite3_column_int64(statement, i))
                                : json_string((const char *)sqlite3_column_text(statement, i)));
    return row;
}

/* Runs a literal with an array of values, or NULL, which it takes. Returns the rows as objects, without their NULLs. */
static json_t *query(Store *store, const char *sql, json_t *values, GError **error)
{
    g_autoptr(json_t) owned = values;
    g_autoptr(json_t) rows = json_array();
    sqlite3_stmt *statement = g_hash_table_lookup(store->statements, sql);
    int result;

    if (!statement) {
        if (sqlite3_prepare_v2(store->database, sql, -1, &statement, NULL) != SQLITE_OK) {
            fail_in_store(store, error);
            return NULL;
        }
        g_hash_table_insert(store->statements, (char *)sql, statement);
    }
    g_assert((int)json_array_size(owned) == sqlite3_bind_parameter_count(statement));
    for (size_t i = 0; i < json_array_size(owned); i++)
        bind(statement, (int)i + 1, json_array_get(owned, i));
    while ((result = sqlite3_step(statement)) == SQLITE_ROW)
        json_array_append_new(rows, read_row(statement));
    if (result != SQLITE_DONE)
        fail_in_store(store, error);
    sqlite3_reset(statement);
    return result == SQLITE_DONE ? g_steal_pointer(&rows) : NULL;
}

static bool execute(Store *store, const char *sql, json_t *values, GError **error)
{
    g_autoptr(json_t) rows = query(store, sql, values, error);

    return rows;
}

static bool migrate(Store *store, GError **error)
{
    g_autoptr(json_t) rows = query(store, "PRAGMA user_version", NULL, error);
    size_t version = json_get_int(json_array_get(rows, 0), "user_version");

    if (!rows)
        return false;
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

    if (!store)
        return NULL;

    g_autoptr(json_t) rows = migrate(store, error) ? query(store, "SELECT id FROM controller", NULL, error) : NULL;
    store->controller_id = g_strdup(json_get_string(json_array_get(rows, 0), "id"));
    return rows ? g_steal_pointer(&store) : NULL;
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

static json_t *parse_column(const json_t *row, const char *column)
{
    return json_loads(json_get_string(row, column) ?: "", 0, NULL);
}

static json_t *parse_spec(const json_t *row, const char *column)
{
    g_autoptr(json_t) spec = parse_column(row, column);
    const char *name = json_get_string(json_object_get(spec, "metadata"), "name");

    return name && g_strcmp0(name, json_get_string(row, "name")) == 0 ? g_steal_pointer(&spec) : NULL;
}

static bool load_definition(const json_t *row, const char *spec_column, const char *plan_column, Definition *definition)
{
    g_autoptr(json_t) spec = parse_spec(row, spec_column);
    g_autoptr(json_t) json = parse_column(row, plan_column);
    Plan *plan = spec ? plan_decode(json, NULL) : NULL;

    if (plan)
        *definition = (Definition){syncset_from_json(spec), plan};
    return plan;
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

static bool load_job(Cluster *cluster, const json_t *row)
{
    g_autoptr(json_t) state = parse_column(row, "state");
    Definition definition;

    if (!state || !load_definition(row, "spec", "plan", &definition))
        return false;

    Job *job = cluster_add_job(cluster, json_get_int(row, "id"), definition);
    if (!job_state_from_json(job, state) || !attempt_is_sound(cluster, job))
        return false;
    if (json_object_get(row, "next_spec") && !load_definition(row, "next_spec", "next_plan", &job->next))
        return false;
    cluster_file_job(cluster, job);
    return true;
}

static bool load_node(Cluster *cluster, const json_t *row)
{
    g_autoptr(json_t) spec = parse_spec(row, "spec");
    g_autoptr(json_t) state = parse_column(row, "state");

    if (spec && state)
        node_state_from_json(cluster_add_node(cluster, node_spec_from_json(spec)), state);
    return spec && state;
}

static bool load_rows(Store *store, Cluster *cluster, const char *sql, bool (*load)(Cluster *, const json_t *),
                      GError **error)
{
    g_autoptr(json_t) rows = query(store, sql, NULL, error);

    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!load(cluster, json_array_get(rows, i)))
            return fail(error, SPIN_ERROR_DAMAGED, "%s: the record of \"%s\" is damaged", store->path,
                        json_get_string(json_array_get(rows, i), "name"));
    return rows;
}

static bool load_last_id(Cluster *cluster, const json_t *row)
{
    cluster->last_job_id = json_get_int(row, "seq");
    return true;
}

Cluster *store_load(Store *store, GError **error)
{
    g_autoptr(Cluster) cluster = cluster_new();

    if (load_rows(store, cluster, "SELECT * FROM nodes", load_node, error) &&
        load_rows(store, cluster, "SELECT * FROM jobs ORDER BY id", load_job, error) &&
        load_rows(store, cluster, "SELECT * FROM sqlite_sequence WHERE name = 'jobs'", load_last_id, error))
        return g_steal_pointer(&cluster);
    return NULL;
}

Cluster *store_peek(const char *path)
{
    g_autoptr(Store) store = g_file_test(path, G_FILE_TEST_EXISTS) ? open_database(path, SQLITE_OPEN_READONLY, NULL)
                                                                   : store_open(":memory:", NULL);
    g_autoptr(json_t) rows = store ? query(store, "PRAGMA user_version", NULL, NULL) : NULL;

    return json_get_int(json_array_get(rows, 0), "user_version") == G_N_ELEMENTS(migrations) ? store_load(store, NULL)
                                                                                             : NULL;
}

static bool save_job(Store *store, Job *job, GError **error)
{
    json_int_t id = job->id;

    if (!job->redefined)
        return execute(store, "UPDATE jobs SET state = ? WHERE id = ?", json_pack("[o, I]", job_state_to_json(job), id),
                       error);

    return execute(store,
                   "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE"
                   " SET spec = ?3, plan = ?4, next_spec = ?5, next_plan = ?6, state = ?7",
                   json_pack("[I, s, O, o, O?, o?, o]", id, job->name, job->now.spec->json, plan_encode(job->now.plan),
                             job->next.spec ? job->next.spec->json : NULL,
                             job->next.plan ? plan_encode(job->next.plan) : NULL, job_state_to_json(job)),
                   error);
}

static bool save_rows(Store *store, const Changes *changes, GError **error)
{
    FOR_EACH (Job, job, changes->removed_jobs)
        if (!execute(store, "DELETE FROM jobs WHERE id = ?", json_pack("[I]", (json_int_t)job->id), error))
            return false;
    FOR_EACH (Node, node, changes->removed_nodes)
        if (!execute(store, "DELETE FROM nodes WHERE name = ?", json_pack("[s]", node->name), error))
            return false;
    FOR_EACH (Node, node, changes->nodes)
        if (!execute(store, "REPLACE INTO nodes VALUES (?, ?, ?)",
                     json_pack("[s, O, o]", node->name, node->spec->json, node_state_to_json(node)), error))
            return false;
    FOR_EACH (Job, job, changes->jobs)
        if (!save_job(store, job, error))
            return false;
    FOR_EACH (Event, event, changes->events)
        if (!execute(store, "INSERT INTO events SELECT NULL, id, ?, ?, ?, ? FROM jobs WHERE id = ?",
                     json_pack("[I, I, s, o, I]", (json_int_t)event->time_ms, (json_int_t)event->attempt, event->type,
                               json_text(event->message), (json_int_t)event->job),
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

json_t *store_events(Store *store, int64_t job, int64_t after, GError **error)
{
    return query(
        store, "SELECT id, time_ms, attempt, type, message FROM events WHERE job = ? AND id > ? ORDER BY id LIMIT 1000",
        json_pack("[I, I]", (json_int_t)job, (json_int_t)after), error);
}
