#include "trainer/objective/reference_logps.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "syncset/checkpoint/safetensors.h"

/* With the model's checksum after it, this names an empty tensor. */
#define MODEL_PREFIX "model:"

static void table_free(void *table)
{
    g_free(((LogpsTable *)table)->values);
    g_free(table);
}

ReferenceLogps *reference_logps_new(void)
{
    return NEW(ReferenceLogps, .tables = g_ptr_array_new_with_free_func(table_free));
}

void reference_logps_free(ReferenceLogps *logps)
{
    g_ptr_array_unref(logps->tables);
    g_free(logps);
}

float *reference_logps_table(ReferenceLogps *logps, Checksum rows_checksum, int64_t rows)
{
    FOR_EACH (LogpsTable, table, logps->tables)
        if (g_str_equal(table->rows_checksum.hex, rows_checksum.hex))
            return table->values;

    float *values = g_new(float, 2 * rows);

    for (int64_t i = 0; i < 2 * rows; i++)
        values[i] = NAN;
    g_ptr_array_add(logps->tables, NEW(LogpsTable, rows_checksum, rows, values));
    return values;
}

bool reference_logps_read(ReferenceLogps *logps, const char *path, GError **error)
{
    g_autoptr(Safetensors) file = safetensors_open(path, error);

    if (!file)
        return false;
    for (size_t i = 0; i < safetensors_count(file); i++)
        if (g_str_has_prefix(safetensors_at(file, i)->name, MODEL_PREFIX))
            g_strlcpy(logps->model.hex, safetensors_at(file, i)->name + strlen(MODEL_PREFIX), sizeof logps->model.hex);
    FOR_EACH (LogpsTable, table, logps->tables) {
        const StoredTensor *stored = safetensors_find(file, table->rows_checksum.hex);

        if (stored && stored->elements != 2 * table->rows)
            return fail(error, SPIN_ERROR_DAMAGED, "%s does not have two numbers for each row", path);
        if (stored && !safetensors_read(file, stored, 0, stored->elements, table->values, error))
            return false;
    }
    return true;
}

static bool write_tables(const ReferenceLogps *logps, const char *path, GError **error)
{
    g_autofree char *model = g_strconcat(MODEL_PREFIX, logps->model.hex, NULL);
    g_autofree StoredTensor *tensors = g_new(StoredTensor, logps->tables->len + 1);
    size_t count = 0;
    Blob written;

    tensors[count++] = (StoredTensor){model, .dimensions = 1};
    FOR_EACH (LogpsTable, table, logps->tables)
        tensors[count++] = (StoredTensor){table->rows_checksum.hex, .dimensions = 2, {table->rows, 2}, 2 * table->rows};

    g_autoptr(SafetensorsWriter) writer = safetensors_writer_new(path, tensors, count, error);

    FOR_EACH (LogpsTable, table, logps->tables)
        if (!writer || !safetensors_writer_add(writer, table->values, 2 * table->rows, error))
            return false;
    return writer && safetensors_writer_finish(writer, &written, error);
}

/* Several ranks may write one file at once, so each has a draft of its own. */
bool reference_logps_write(const ReferenceLogps *logps, const char *path, GError **error)
{
    g_autofree char *draft = g_strconcat(path, "-XXXXXX", NULL);
    g_auto(Fd) made = g_mkstemp_full(draft, O_RDWR | O_CLOEXEC, 0666);

    if (made < 0)
        return fail_errno(error, "cannot write %s", path);
    if (write_tables(logps, draft, error) && (rename(draft, path) == 0 || fail_errno(error, "cannot write %s", path)))
        return true;
    unlink(draft);
    return false;
}

Fd reference_logps_hold(const ReferenceLogps *logps, GError **error)
{
    Fd held = memfd_create("reference", MFD_CLOEXEC);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", held);

    if (held < 0)
        fail_errno(error, "cannot keep the reference's log-probabilities");
    else if (!write_tables(logps, path, error))
        fd_close(&held);
    return held;
}
