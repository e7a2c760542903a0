#include "trainer/data/formats/reading.h"

#include <inttypes.h>

bool fail_at_line(GError **error, const char *path, int64_t line, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return fail(error, SPIN_ERROR_INPUT, "%s:%" PRId64 ": %s", path, line, cause);
}

bool ended_well(GError **fault, GError **error)
{
    if (!*fault)
        return true;
    g_propagate_error(error, g_steal_pointer(fault));
    return false;
}

bool read_lines_of(TextReader *reader, Reading *reading, GError **error)
{
    g_autoptr(GError) fault = NULL;

    for (TextChunk chunk; text_reader_next(reader, &chunk, &fault);)
        for (int64_t line = chunk.first_line; chunk.text.begin < chunk.text.end; line++)
            if (!reading->take_row(reading, text_take_line(&chunk.text), line, error))
                return false;
    return ended_well(&fault, error);
}
