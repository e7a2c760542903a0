#include "scheduler/metrics.h"

#include <string.h>

#include "syncset/files.h"

char *metrics_path(const char *output_dir)
{
    return g_build_filename(output_dir, "metrics.jsonl", NULL);
}

char *metrics_line(const json_t *record)
{
    g_autofree char *text = json_dumps(record, JSON_COMPACT | JSON_AS_TYPED);

    return g_strconcat(text, "\n", NULL);
}

json_t *metrics_read(const char *output_dir, GError **error)
{
    g_autofree char *path = metrics_path(output_dir);
    g_autofree char *text = NULL;
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    size_t bytes = 0;

    if (file_size(path) < 0)
        return json_array();
    if (!g_file_get_contents(path, &text, &bytes, error))
        return NULL;

    json_t *records = json_array();
    /* A line that a crash cut short is left out. */
    for (const char *line = text, *end; (end = memchr(line, '\n', text + bytes - line)); line = end + 1) {
        g_autoptr(json_t) record = json_loadb(line, end - line, 0, NULL);

        if (!json_is_integer(json_object_get(record, "step")))
            continue;

        char *key = g_strdup_printf("%" G_GINT64_FORMAT " %s", json_get_int(record, "step"),
                                    json_get_string(record, "eval_set") ?: "");
        size_t place = GPOINTER_TO_SIZE(g_hash_table_lookup(places, key));
        if (place)
            json_array_set(records, place - 1, record);
        else
            json_array_append(records, record);
        g_hash_table_insert(places, key, GSIZE_TO_POINTER(place ?: json_array_size(records)));
    }
    return records;
}

bool metrics_rewind(const char *output_dir, int64_t step, int64_t *bytes, GError **error)
{
    g_autofree char *path = metrics_path(output_dir);
    g_autoptr(json_t) records = metrics_read(output_dir, error);
    g_autoptr(GString) kept = g_string_new(NULL);

    for (size_t i = 0; i < json_array_size(records); i++) {
        g_autofree char *line = metrics_line(json_array_get(records, i));

        if (json_get_int(json_array_get(records, i), "step") <= step)
            g_string_append(kept, line);
    }
    *bytes = (int64_t)kept->len;
    return records && (file_size(path) == *bytes || g_file_set_contents(path, kept->str, (gssize)kept->len, error));
}
