#include <string.h>

#include "cmd/spinctl/cli.h"

struct Table {
    GPtrArray *cells;
    guint columns;
};

Table *table_new(const char *first_heading, ...)
{
    Table *table = g_new(Table, 1);
    va_list headings;

    table->cells = g_ptr_array_new_with_free_func(g_free);
    va_start(headings, first_heading);
    for (const char *heading = first_heading; heading; heading = va_arg(headings, const char *))
        g_ptr_array_add(table->cells, g_strdup(heading));
    va_end(headings);
    table->columns = table->cells->len;
    return table;
}

void table_add(Table *table, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *cell = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(table->cells, printable(cell));
}

void table_print(Table *table)
{
    g_autofree long *widths = g_new0(long, table->columns);
    g_autoptr(GString) line = g_string_new(NULL);

    for (guint i = 0; i < table->cells->len; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], g_utf8_strlen(table->cells->pdata[i], -1));
    for (guint i = 0; i < table->cells->len; i++) {
        const char *cell = table->cells->pdata[i];

        if ((i + 1) % table->columns) {
            g_string_append_printf(line, "%s%*s", cell, (int)(widths[i % table->columns] - g_utf8_strlen(cell, -1) + 2),
                                   "");
            continue;
        }

        g_autofree char *indent = g_strdup_printf("\n%*s", (int)g_utf8_strlen(line->str, -1), "");
        g_string_replace(g_string_append(line, cell), "\n", indent, 0);
        puts(g_strchomp(line->str));
        g_string_truncate(line, 0);
    }
    g_ptr_array_unref(table->cells);
    g_free(table);
}
