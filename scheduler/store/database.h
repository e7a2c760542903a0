/* SQLite with bound values, kept statements and GError. Only this folder uses it. */
#pragma once

#include <sqlite3.h>

#include "syncset/base/json.h"

/* A query waits so long for another program's lock. */
#define DATABASE_PATIENCE_MS 10000

typedef struct Database Database;

/* `flags` are SQLite's. */
Database *database_open(const char *path, int flags, GError **error);
void database_close(Database *database);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Database, database_close)

typedef struct {
    enum {
        VALUE_END,
        VALUE_INTEGER,
        VALUE_TEXT,
        VALUE_JSON,
        VALUE_BYTES,
    } type;
    int64_t integer; /* It is also the number of bytes. */
    const char *text;
    json_t *json; /* The query takes it. */
} Value;

/* A NULL text or JSON is SQL's NULL. */
#define INTEGER(value) ((Value){VALUE_INTEGER, .integer = (value)})
#define TEXT(value) ((Value){VALUE_TEXT, .text = (value)})
#define JSON(value) ((Value){VALUE_JSON, .json = (value)})
#define BYTES(data, count) ((Value){VALUE_BYTES, (count), (data)})
#define VALUES(...) ((const Value[]){__VA_ARGS__, {VALUE_END}})

typedef sqlite3_stmt Row;
/* Returns false to end the query, which has then failed only if `error` is set. */
typedef bool (*RowVisitor)(Row *row, void *data, GError **error);

/* `sql` is a literal, since its statement is kept by its address. `values` and `visit` may be NULL. */
bool database_query(Database *database, const char *sql, const Value *values, RowVisitor visit, void *data,
                    GError **error);
bool database_execute(Database *database, const char *sql, const Value *values, GError **error);
/* Runs any number of statements, and keeps none. */
bool database_run_script(Database *database, const char *sql, GError **error);

/* These visitors store the first column in an int64_t, or in a string for g_free. */
bool take_integer(Row *row, void *integer, GError **error);
bool take_text(Row *row, void *text, GError **error);

/* NULL gives an empty string. */
const char *column_text(Row *row, int column);
json_t *column_json(Row *row, int column);
