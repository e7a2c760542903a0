#include "cmd/spinctl/client.h"

static int run(const Verb *verb, char **argv)
{
    Format format;
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){NULL, 1, 1, FORMAT_JSON}, &format);
    g_autoptr(json_t) events = ask_for_all("events", json_pack("{s:s}", "name", names[0]));
    Table *table = format == FORMAT_TEXT ? table_new("TIME", "ATTEMPT", "EVENT", "MESSAGE", NULL) : NULL;

    for (size_t i = 0; i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i);
        int64_t time_ms = json_get_int(event, "time_ms");

        json_object_set_new(event, "time", json_real(time_ms / 1e3));
        json_object_del(event, "time_ms");
        json_object_del(event, "id");
        if (!table)
            continue;

        g_autoptr(GDateTime) time = g_date_time_new_from_unix_local(time_ms / 1000);
        g_autofree char *clock = g_date_time_format(time, "%F %T");
        table_add(table, "%s", clock);
        table_add(table, "%" G_GINT64_FORMAT, json_get_int(event, "attempt"));
        table_add(table, "%s", json_get_string(event, "type"));
        table_add(table, "%s", json_get_string(event, "message"));
    }
    if (table)
        table_print(table);
    else
        print_json(events);
    return EXIT_DONE;
}

const Verb verb_events = {"events", "NAME", "What has happened to a job", run};
