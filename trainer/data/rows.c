/*
 * A row file is a Header, the rows' tokens end to end (int32), padding to 8 bytes, an Entry for each row, and one that
 * starts at the number of tokens. All is little-endian. Format 1 lacks the last 8 bytes of the Header and of each
 * Entry. Format 3 ends with a TokenMark for each token, in one byte. A pair has its `second` in place of the label.
 * ROWS_VALUED end with their LabelValues, and have the place of their first in place of the label.
 */
#include "trainer/data/rows.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MAGIC "SPINROWS"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

typedef struct {
    char magic[8];
    int32_t format;
    int32_t longest;
    int64_t rows;
    int64_t tokens;
    int64_t kind;
} Header;

typedef struct {
    int64_t start;
    int32_t split, label;
} Entry;

struct RowFile {
    GMappedFile *mapping;
    Header header;
    const int32_t *tokens;
    const char *entries;
    const uint8_t *marks;     /* or NULL */
    const LabelValue *values; /* likewise */
    int64_t n_values;
};

struct RowWriter {
    char *path;
    FILE *file;
    FILE *entries, *marks; /* nameless files, appended to `file` at the end; the second takes values too */
    const LabelValue *table;
    Header header;
    bool finished;
};

int row_targets(RowKind kind, Row row)
{
    return kind == ROWS_PAIRED ? 1 : row_scored_tokens(kind, row);
}

int row_scored_tokens(RowKind kind, Row row)
{
    int scored = 0;

    if (kind == ROWS_PAIRED)
        return row.length - (row.second ? 2 : 1) * row.split;
    if (kind != ROWS_MASKED)
        return row_kind_has_labels(kind) ? 1 : row.length - MAX(row.split, 1);
    for (int i = 0; i < row.length; i++)
        scored += row.marks[i] == MARK_SCORED;
    return scored;
}

bool row_is_scored(RowKind kind, Row row, int index)
{
    return kind == ROWS_MASKED ? row.marks[index] == MARK_SCORED
                               : !row_kind_has_labels(kind) && index >= MAX(row.split, 1);
}

int row_extent(RowKind kind, Row row)
{
    /* The prompt's last token predicts the first of each answer, so it comes twice. */
    if (kind == ROWS_PAIRED)
        return row.length - row.split + 1;
    return kind == ROWS_TRANSLATED ? MAX(row.split, row.length - row.split) : row.length;
}

Row row_take_example(Row *rest)
{
    Row example = *rest;
    const uint8_t *next = rest->marks ? memchr(rest->marks + 1, MARK_FIRST, rest->length - 1) : NULL;

    if (example.second) {
        *rest = (Row){example.ids + example.second, example.length - example.second, example.split};
        return (Row){example.ids, example.second, example.split};
    }
    if (next)
        example.length = (int)(next - rest->marks);
    *rest = (Row){rest->ids + example.length, rest->length - example.length, .marks = next};
    return example;
}

void row_spread_values(Row row, float *values, int32_t count)
{
    memset(values, 0, count * sizeof *values);
    for (const LabelValue *v = row.values; v < row.values + row.label; v++) {
        g_assert(v->label >= 0 && v->label < count);
        values[v->label] = v->value;
    }
}

static bool marks_are_sound(Row row)
{
    uint8_t highest = 0;

    for (int i = 0; i < row.length; i++)
        highest = MAX(highest, row.marks[i]);
    return highest <= MARK_FIRST && row.marks[0] == MARK_FIRST && row.split == 0;
}

static bool pair_is_sound(Row row)
{
    return row.split > 0 && row.second > row.split && row.length - row.second > row.split &&
           memcmp(row.ids, row.ids + row.second, row.split * sizeof *row.ids) == 0;
}

static bool row_is_sound(RowKind kind, Row row)
{
    int least_split = kind == ROWS_ANSWERED || kind == ROWS_TRANSLATED;

    return row.length > 0 && row.split >= least_split && row.split <= row.length && row.label >= 0 &&
           (kind != ROWS_MASKED || marks_are_sound(row)) && (kind != ROWS_PAIRED || pair_is_sound(row)) &&
           row_targets(kind, row) > 0;
}

static size_t header_bytes(const Header *header)
{
    return header->format == 1 ? offsetof(Header, kind) : sizeof(Header);
}

static size_t entry_bytes(const Header *header)
{
    return header->format == 1 ? offsetof(Entry, split) : sizeof(Entry);
}

static int64_t padded_tokens(const Header *header)
{
    return header->tokens + header->tokens % 2;
}

static int64_t marks_bytes(const Header *header)
{
    return header->kind == ROWS_MASKED ? header->tokens : 0;
}

static int64_t bytes_before_values(const Header *header)
{
    return (int64_t)(header_bytes(header) + padded_tokens(header) * sizeof(int32_t) +
                     (header->rows + 1) * entry_bytes(header)) +
           marks_bytes(header);
}

static bool size_fits(const Header *header, int64_t bytes)
{
    if (header->rows < 0 || header->rows >= bytes || header->tokens < 0 || header->tokens >= bytes)
        return false;

    int64_t rest = bytes - bytes_before_values(header);

    return header->kind == ROWS_VALUED ? rest >= 0 && rest % sizeof(LabelValue) == 0 : rest == 0;
}

static Entry entry_at(const RowFile *file, int64_t index)
{
    Entry entry = {0};

    memcpy(&entry, file->entries + index * entry_bytes(&file->header), entry_bytes(&file->header));
    return entry;
}

static bool values_fit(const RowFile *file)
{
    for (int64_t i = 0; i < file->header.rows; i++)
        if (entry_at(file, i).label > entry_at(file, i + 1).label)
            return false;
    return entry_at(file, 0).label == 0 && entry_at(file, file->header.rows).label == file->n_values;
}

static bool entries_fit(const RowFile *file)
{
    const Header *header = &file->header;

    if (entry_at(file, 0).start != 0 || (file->values && !values_fit(file)))
        return false;
    for (int64_t i = 0; i < header->rows; i++) {
        int64_t start = entry_at(file, i).start, end = entry_at(file, i + 1).start;

        if (end < start || end > header->tokens || end - start > G_MAXINT ||
            !row_is_sound(header->kind, row_file_row(file, i)) ||
            row_extent(header->kind, row_file_row(file, i)) > header->longest)
            return false;
    }
    return entry_at(file, header->rows).start == header->tokens;
}

static bool map_rows(RowFile *file, const char *path, GError **error)
{
    g_autoptr(GError) cause = NULL;
    Header *header = &file->header;

    file->mapping = g_mapped_file_new(path, false, &cause);
    if (!file->mapping)
        return fail(error, SPIN_ERROR_SYSTEM, "%s", cause->message);

    size_t bytes = g_mapped_file_get_length(file->mapping);
    const char *content = g_mapped_file_get_contents(file->mapping);

    if (bytes < sizeof *header || memcmp(content, MAGIC, sizeof header->magic) != 0)
        return fail(error, SPIN_ERROR_DAMAGED, "%s is not a row file", path);
    memcpy(header, content, sizeof *header);
    if (header->format < 1 || header->format > ROW_FILE_FORMAT)
        return fail(error, SPIN_ERROR_INPUT, "%s has row format %d and this version of Spin reads formats 1 to %d",
                    path, header->format, ROW_FILE_FORMAT);
    if (header->format == 1)
        header->kind = ROWS_TEXT;
    if (header->kind < 0 || header->kind >= N_ROW_KINDS || row_format(header->kind) != header->format)
        return fail(error, SPIN_ERROR_DAMAGED, "%s has an unknown kind of rows", path);
    if (!size_fits(header, (int64_t)bytes))
        return fail(error, SPIN_ERROR_DAMAGED, "%s does not have the size that its header gives", path);
    file->tokens = (const int32_t *)(content + header_bytes(header));
    file->entries = (const char *)(file->tokens + padded_tokens(header));
    if (header->kind == ROWS_MASKED)
        file->marks = (const uint8_t *)content + bytes - marks_bytes(header);
    if (header->kind == ROWS_VALUED) {
        file->values = (const LabelValue *)(content + bytes_before_values(header));
        file->n_values = (const LabelValue *)(content + bytes) - file->values;
    }
    return entries_fit(file) || fail(error, SPIN_ERROR_DAMAGED, "%s has a damaged index of rows", path);
}

RowFile *row_file_open(const char *path, GError **error)
{
    g_autoptr(RowFile) file = g_new0(RowFile, 1);

    return map_rows(file, path, error) ? g_steal_pointer(&file) : NULL;
}

void row_file_close(RowFile *file)
{
    if (!file)
        return;
    g_clear_pointer(&file->mapping, g_mapped_file_unref);
    g_free(file);
}

int64_t row_file_count(const RowFile *file)
{
    return file->header.rows;
}

RowKind row_file_kind(const RowFile *file)
{
    return file->header.kind;
}

int row_file_longest(const RowFile *file)
{
    return file->header.longest;
}

Row row_file_row(const RowFile *file, int64_t index)
{
    g_assert(index >= 0 && index < file->header.rows);

    Entry entry = entry_at(file, index);
    bool is_pair = file->header.kind == ROWS_PAIRED;
    Entry next = entry_at(file, index + 1);

    if (file->values)
        return (Row){file->tokens + entry.start, (int)(next.start - entry.start), entry.split, next.label - entry.label,
                     .values = file->values + entry.label};
    return (Row){file->tokens + entry.start,
                 (int)(next.start - entry.start),
                 entry.split,
                 is_pair ? 0 : entry.label,
                 file->marks ? file->marks + entry.start : NULL,
                 is_pair ? entry.label : 0};
}

static bool put(const RowWriter *writer, FILE *file, const void *data, size_t bytes, GError **error)
{
    return fwrite(data, 1, bytes, file) == bytes || fail_errno(error, "cannot write %s", writer->path);
}

FILE *open_spool(const char *beside)
{
    g_autofree char *path = g_strconcat(beside, "-XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);

    if (fd < 0)
        return NULL;
    unlink(path);
    return fdopen(fd, "w+");
}

RowWriter *row_writer_new(const char *path, RowKind kind, GError **error)
{
    g_autoptr(RowWriter) writer = g_new0(RowWriter, 1);

    writer->path = g_strdup(path);
    writer->header = (Header){.format = row_format(kind), .kind = kind};
    writer->file = fopen(path, "we");
    writer->entries = writer->file ? open_spool(path) : NULL;
    writer->marks = writer->entries ? open_spool(path) : NULL;
    if (!writer->marks) {
        fail_errno(error, "cannot create %s", path);
        return NULL;
    }
    /* No magic for now, so that an unfinished file is not a row file. */
    return put(writer, writer->file, &writer->header, header_bytes(&writer->header), error) ? g_steal_pointer(&writer)
                                                                                            : NULL;
}

static bool put_entry(const RowWriter *writer, FILE *file, Entry entry, GError **error)
{
    return put(writer, file, &entry, entry_bytes(&writer->header), error);
}

bool row_writer_add(RowWriter *writer, Row row, GError **error)
{
    Header *header = &writer->header;

    g_assert(row_is_sound(header->kind, row));
    if (!put_entry(writer, writer->entries, (Entry){header->tokens, row.split, row.second ?: row.label}, error))
        return false;
    header->rows++;
    header->tokens += row.length;
    header->longest = MAX(header->longest, row_extent(header->kind, row));
    return put(writer, writer->file, row.ids, row.length * sizeof *row.ids, error) &&
           (header->kind != ROWS_MASKED || put(writer, writer->marks, row.marks, row.length, error));
}

static bool seek_start(const RowWriter *writer, FILE *file, GError **error)
{
    return fseek(file, 0, SEEK_SET) == 0 || fail_errno(error, "cannot write %s", writer->path);
}

void row_writer_take_values(RowWriter *writer, const LabelValue *table)
{
    writer->table = table;
}

/* `classes` is for labels that were read as names. `count` is that of the values so far. */
static bool spool_values(RowWriter *writer, Entry *entry, const int32_t *classes, int32_t *count, GError **error)
{
    const LabelValue *list = writer->table + entry->label;

    entry->label = *count;
    if (__builtin_add_overflow(*count, list->label, count))
        return fail(error, SPIN_ERROR_INPUT, "the rows have more than %d values; use fewer of them", INT32_MAX);
    for (const LabelValue *v = list + 1; v <= list + list->label; v++)
        if (!put(writer, writer->marks, &(LabelValue){classes ? classes[v->label] : v->label, v->value}, sizeof *v,
                 error))
            return false;
    return true;
}

static bool append_entries(RowWriter *writer, const int32_t *classes, GError **error)
{
    int32_t values = 0;

    if (!seek_start(writer, writer->entries, error))
        return false;
    for (int64_t i = 0; i < writer->header.rows; i++) {
        Entry entry = {0};

        if (fread(&entry, entry_bytes(&writer->header), 1, writer->entries) != 1)
            return fail_errno(error, "cannot write %s", writer->path);
        if (writer->table && !spool_values(writer, &entry, classes, &values, error))
            return false;
        if (classes && !writer->table)
            entry.label = classes[entry.label];
        if (!put_entry(writer, writer->file, entry, error))
            return false;
    }
    return put_entry(writer, writer->file, (Entry){writer->header.tokens, .label = values}, error);
}

static bool append_marks(RowWriter *writer, GError **error)
{
    char block[BUFSIZ];

    if (!seek_start(writer, writer->marks, error))
        return false;
    for (size_t bytes; (bytes = fread(block, 1, sizeof block, writer->marks)) > 0;)
        if (!put(writer, writer->file, block, bytes, error))
            return false;
    return !ferror(writer->marks) || fail_errno(error, "cannot write %s", writer->path);
}

bool row_writer_finish(RowWriter *writer, const int32_t *classes, GError **error)
{
    Header *header = &writer->header;
    const int32_t padding = 0;

    memcpy(header->magic, MAGIC, sizeof header->magic);
    writer->finished =
        put(writer, writer->file, &padding, (padded_tokens(header) - header->tokens) * sizeof padding, error) &&
        append_entries(writer, classes, error) && append_marks(writer, error) &&
        seek_start(writer, writer->file, error) && put(writer, writer->file, header, header_bytes(header), error) &&
        (fflush(writer->file) == 0 || fail_errno(error, "cannot write %s", writer->path));
    return writer->finished;
}

void row_writer_free(RowWriter *writer)
{
    if (!writer)
        return;
    if (writer->file && !writer->finished)
        unlink(writer->path);
    g_clear_pointer(&writer->file, fclose);
    g_clear_pointer(&writer->entries, fclose);
    g_clear_pointer(&writer->marks, fclose);
    g_free(writer->path);
    g_free(writer);
}
