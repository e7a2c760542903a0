#include "scheduler/store/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>

#include "scheduler/store/database.h"
#include "syncset/base/blob.h"
#include "syncset/base/files.h"

/* The id spells "Spin". */
#define APPLICATION_ID 1399875950
#define FORMAT 1

enum {
    PIECE_BYTES = 1 << 20
};

struct Archive {
    char *path, *partial_path;
    Database *database;
    char *piece;
};

static Database *open_archive(const char *path, GError **error)
{
    g_autoptr(Database) database = NULL;
    int64_t id = 0, format = 0;

    if (g_access(path, R_OK) != 0) {
        fail(error, SPIN_ERROR_INPUT, "cannot read %s: %s", path, g_strerror(errno));
        return NULL;
    }
    if ((database = database_open(path, SQLITE_OPEN_READONLY, NULL))) {
        database_query(database, "PRAGMA application_id", NULL, take_integer, &id, NULL);
        database_query(database, "PRAGMA user_version", NULL, take_integer, &format, NULL);
    }
    if (id != APPLICATION_ID)
        fail(error, SPIN_ERROR_INPUT, "%s is not a whole backup of Spin's", path);
    else if (format > FORMAT)
        fail(error, SPIN_ERROR_INPUT, "%s is a backup from a later release of Spin", path);
    else
        return g_steal_pointer(&database);
    return NULL;
}

static bool may_replace(const char *path)
{
    g_autoptr(Database) earlier = file_size(path) > 0 ? open_archive(path, NULL) : NULL;

    return earlier || !g_file_test(path, G_FILE_TEST_EXISTS) ||
           (g_file_test(path, G_FILE_TEST_IS_REGULAR) && file_size(path) == 0);
}

Archive *archive_begin(const char *path, GError **error)
{
    if (!may_replace(path)) {
        fail(error, SPIN_ERROR_INPUT, "%s exists, and is not an earlier backup; name another file", path);
        return NULL;
    }

    g_autoptr(Archive) archive =
        NEW(Archive, g_strdup(path), g_strconcat(path, ".partial-XXXXXX", NULL), .piece = g_malloc(PIECE_BYTES));
    g_auto(Fd) fd = g_mkstemp(archive->partial_path);
    if (fd < 0) {
        fail(error, SPIN_ERROR_INPUT, "cannot write %s: %s", path, g_strerror(errno));
        return NULL;
    }
    fd_close(&fd);
    if (!(archive->database = database_open(archive->partial_path, SQLITE_OPEN_READWRITE, error)) ||
        !database_run_script(
            archive->database,
            "PRAGMA journal_mode = OFF; BEGIN; PRAGMA application_id = " G_STRINGIFY(
                APPLICATION_ID) "; PRAGMA user_version = " G_STRINGIFY(FORMAT) "; CREATE TABLE pieces (name TEXT, "
                                                                               "offset INTEGER, checksum TEXT, data "
                                                                               "BLOB)",
            error))
        return NULL;
    return g_steal_pointer(&archive);
}

/* It covers the piece's place too, so that damage cannot move a piece to another file. */
static Checksum checksum_of(const char *name, int64_t offset, const void *data, size_t bytes)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autofree char *place = g_strdup_printf("%s@%" G_GINT64_FORMAT ":", name, offset);

    hasher_add(hasher, place, strlen(place));
    hasher_add(hasher, data, bytes);
    return hasher_result(hasher).checksum;
}

bool archive_add(Archive *archive, const char *name, const char *path, GError **error)
{
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t bytes = PIECE_BYTES;

    if (fd < 0)
        return errno == ENOENT || fail_errno(error, "cannot read %s", path);
    for (int64_t offset = 0; bytes == PIECE_BYTES; offset += bytes) {
        if ((bytes = read(fd, archive->piece, PIECE_BYTES)) < 0)
            return fail_errno(error, "cannot read %s", path);

        Checksum checksum = checksum_of(name, offset, archive->piece, bytes);
        if (!database_execute(archive->database, "INSERT INTO pieces VALUES (?, ?, ?, ?)",
                              VALUES(TEXT(name), INTEGER(offset), TEXT(checksum.hex), BYTES(archive->piece, bytes)),
                              error))
            return false;
    }
    return true;
}

bool archive_finish(Archive *archive, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(archive->path);

    return database_run_script(archive->database, "COMMIT", error) && sync_path(archive->partial_path, error) &&
           (g_rename(archive->partial_path, archive->path) == 0 ||
            fail_errno(error, "cannot write %s", archive->path)) &&
           sync_path(folder, error);
}

void archive_free(Archive *archive)
{
    g_clear_pointer(&archive->database, database_close);
    g_unlink(archive->partial_path);
    g_free(archive->piece);
    g_free(archive->partial_path);
    g_free(archive->path);
    g_free(archive);
}

static bool extract_piece(Row *row, void *top, GError **error)
{
    const char *name = column_text(row, 0);
    int64_t offset = sqlite3_column_int64(row, 1);
    const void *data = sqlite3_column_blob(row, 3);
    size_t bytes = sqlite3_column_bytes(row, 3);
    g_autofree char *path = g_build_filename(top, name, NULL), *folder = g_path_get_dirname(path);
    Checksum checksum = checksum_of(name, offset, data ?: "", bytes);

    if (!path_stays_inside(name) || !g_str_equal(checksum.hex, column_text(row, 2)) ||
        offset != MAX(file_size(path), 0))
        return fail(error, SPIN_ERROR_DAMAGED, "%s is damaged, in its copy of %s",
                    sqlite3_db_filename(sqlite3_db_handle(row), "main"), name);
    if (!make_folder(folder, error))
        return false;

    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return fd < 0 ? fail_errno(error, "cannot write %s", path) : write_fully(fd, data, bytes, path, error);
}

bool archive_extract(const char *path, const char *folder, GError **error)
{
    g_autoptr(Database) database = open_archive(path, error);

    return database && database_query(database, "SELECT name, offset, checksum, data FROM pieces ORDER BY rowid", NULL,
                                      extract_piece, (char *)folder, error);
}
