#include "scheduler/store/database.h"

struct Database {
    char *path;
    sqlite3 *connection;
    GHashTable *statements; /* These are by the address of their SQL. */
};

static bool fail_in_database(Database *database, GError **error)
{
    return fail(error, SPIN_ERROR_SYSTEM, "%s: %s", database->path, sqlite3_errmsg(database->connection));
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

Database *database_open(const char *path, int flags, GError **error)
{
    g_autoptr(Database) database =
        NEW(Database, g_strdup(path), NULL, g_hash_table_new_full(NULL, NULL, NULL, finalize));

    if (sqlite3_open_v2(path, &database->connection, flags, NULL) != SQLITE_OK) {
        fail_in_database(database, error);
        return NULL;
    }
    sqlite3_busy_timeout(database->connection, DATABASE_PATIENCE_MS);
    return g_steal_pointer(&database);
}

void database_close(Database *database)
{
    g_hash_table_unref(database->statements);
    sqlite3_close(database->connection);
    g_free(database->path);
    g_free(database);
}

bool database_run_script(Database *database, const char *sql, GError **error)
{
    return sqlite3_exec(database->connection, sql, NULL, NULL, NULL) == SQLITE_OK || fail_in_database(database, error);
}

static void bind(sqlite3_stmt *statement, int index, Value value)
{
    g_autoptr(json_t) json = value.json;

    if (value.type == VALUE_INTEGER)
        sqlite3_bind_int64(statement, index, value.integer);
    else if (value.type == VALUE_BYTES)
        sqlite3_bind_blob(statement, index, value.text, (int)value.integer, SQLITE_STATIC);
    else if (value.type == VALUE_TEXT)
        sqlite3_bind_text(statement, index, value.text ? g_utf8_make_valid(value.text, -1) : NULL, -1, g_free);
    else
        sqlite3_bind_text(statement, index, json ? json_to_line(json) : NULL, -1, g_free);
}

bool database_query(Database *database, const char *sql, const Value *values, RowVisitor visit, void *data,
                    GError **error)
{
    sqlite3_stmt *statement = g_hash_table_lookup(database->statements, sql);
    g_autoptr(GError) fault = NULL;
    int result;

    if (!statement && sqlite3_prepare_v2(database->connection, sql, -1, &statement, NULL) == SQLITE_OK)
        g_hash_table_insert(database->statements, (char *)sql, statement);
    else if (!statement)
        fail_in_database(database, error);
    for (int i = 0; values && values[i].type != VALUE_END; i++) {
        if (statement)
            bind(statement, i + 1, values[i]);
        else
            json_decref(values[i].json);
    }
    if (!statement)
        return false;
    while ((result = sqlite3_step(statement)) == SQLITE_ROW && (!visit || visit(statement, data, &fault)))
        continue;
    if (result != SQLITE_DONE && result != SQLITE_ROW)
        fail_in_database(database, &fault);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    if (!fault)
        return true;
    g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

bool database_execute(Database *database, const char *sql, const Value *values, GError **error)
{
    return database_query(database, sql, values, NULL, NULL, error);
}

const char *column_text(Row *row, int column)
{
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

json_t *column_json(Row *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NULL : json_loads(column_text(row, column), 0, NULL);
}

bool take_integer(Row *row, void *integer, GError **error)
{
    *(int64_t *)integer = sqlite3_column_int64(row, 0);
    return true;
}

bool take_text(Row *row, void *text, GError **error)
{
    replace_text(text, g_strdup(column_text(row, 0)));
    return true;
}
