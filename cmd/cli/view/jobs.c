#include "cmd/cli/view/jobs.h"

#include <inttypes.h>

#include "cmd/cli/view/table.h"
#include "syncset/base/units.h"

enum {
    BAR_CELLS = 10,
    MOST_NODES_NAMED = 2,
};

static const Phase by_interest[N_PHASES] = {PHASE_RUNNING,   PHASE_STARTING, PHASE_STOPPING,  PHASE_PENDING,
                                            PHASE_SUSPENDED, PHASE_FAILED,   PHASE_SUCCEEDED, PHASE_CANCELLED};

static json_t *in_order_shown(const json_t *jobs, const Page *page)
{
    json_t *ordered = json_array(), *job;
    bool all_fit = (int)json_array_size(jobs) < page_rows_left(page);
    size_t i;

    for (int place = 0; place < (all_fit ? 1 : N_PHASES); place++)
        json_array_foreach (jobs, i, job)
            if (all_fit || status_phase(job) == by_interest[place])
                json_array_append(ordered, job);
    return ordered;
}

void draw_tally(const json_t *jobs, Page *page)
{
    size_t counts[N_PHASES] = {0}, left = json_array_size(jobs);

    for (size_t i = 0; i < json_array_size(jobs); i++)
        counts[status_phase(json_array_get(jobs, i))]++;
    for (const Phase *phase = by_interest; left > 0; phase++) {
        left -= counts[*phase];
        if (counts[*phase])
            page_add_whole(page, phase_ink(*phase), 0, 1, "%zu %s%s", counts[*phase], phase_names[*phase],
                           left ? "," : "");
    }
    page_end_line(page);
}

static void add_phase(Table *table, const json_t *job)
{
    table_add(table, "%s", json_get_string(job, "phase"));
    table_set_ink(table, phase_ink(status_phase(job)));
}

static void add_bar_and_step(Table *table, const json_t *job, const Screen *screen)
{
    bool trains = json_get_int(job, "max_steps"), is_under_way = trains && !status_has_ended(job);
    g_autofree char *done = status_bar(job, BAR_CELLS, true, screen), *rest = status_bar(job, BAR_CELLS, false, screen);

    table_add(table, is_under_way ? "%s%s" : "-", done, rest);
    table_set_ink(table, *done ? phase_ink(status_phase(job)) : INK_FAINT);
    table_add(table, trains ? "%" PRId64 "/%" PRId64 : "-", json_get_int(job, "step"), json_get_int(job, "max_steps"));
}

static void add_loss(Table *table, const json_t *job, const char *key, const Screen *screen)
{
    g_autofree char *loss = format_loss(json_get_number(job, key), screen);

    table_add(table, "%s", json_is_number(json_object_get(job, key)) ? loss : "-");
}

static void add_speed_and_time_left(Table *table, const json_t *job)
{
    double speed = status_phase(job) == PHASE_RUNNING ? json_get_number(job, "tokens_per_second") : 0;
    g_autofree char *left = status_time_left(job);

    table_add(table, speed > 0 ? "%.0f" : "-", speed);
    table_add(table, "%s", left ?: "-");
}

/* "gpu1,gpu2+6" */
static void add_nodes(Table *table, const json_t *job)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GString) names = g_string_new(NULL);
    const json_t *ranks = phase_is_active(status_phase(job)) ? json_object_get(job, "ranks") : NULL;

    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const char *node = json_get_string(json_array_get(ranks, i), "node");

        if (g_hash_table_add(seen, (char *)node) && g_hash_table_size(seen) <= MOST_NODES_NAMED)
            g_string_append_printf(names, "%s%s", names->len ? "," : "", node);
    }
    if (g_hash_table_size(seen) > MOST_NODES_NAMED)
        g_string_append_printf(names, "+%u", g_hash_table_size(seen) - MOST_NODES_NAMED);
    table_add(table, "%s", names->len ? names->str : "-");
}

static void add_reason(Table *table, const json_t *job, const Screen *screen)
{
    const char *reason = json_get_string(job, "reason");

    table_add(table, "%.*s", screen_is_terminal(screen) ? bytes_before_output(reason) : (int)strcspn(reason, "\n"),
              reason);
    table_set_ink(table, INK_FAINT);
}

void draw_job_table(const json_t *jobs, int64_t now_s, Page *page)
{
    g_autoptr(Table) table = table_new("NAME", "PHASE", "PROGRESS", "STEP", "LOSS", "TOKENS/S", "LEFT", "RANKS",
                                       "NODES", "AGE", "REASON", NULL);
    g_autoptr(json_t) shown = in_order_shown(jobs, page);
    json_t *job;
    size_t i;

    table_keep_from_pipes(table, "PROGRESS,TOKENS/S,LEFT,NODES");
    table_may_drop(table, "RANKS,PROGRESS,AGE,NODES,TOKENS/S,LEFT,LOSS,STEP");
    table_ends_in_prose(table);
    json_array_foreach (shown, i, job) {
        g_autofree char *age = format_duration(MAX(now_s - (int64_t)json_get_number(job, "created"), 0) * 1000);

        table_add(table, "%s", json_get_string(job, "name"));
        add_phase(table, job);
        add_bar_and_step(table, job, &page->screen);
        add_loss(table, job, "loss", &page->screen);
        add_speed_and_time_left(table, job);
        table_add(table, "%" PRId64, json_get_int(job, "world_size"));
        add_nodes(table, job);
        table_add(table, "%s", age);
        add_reason(table, job, &page->screen);
    }
    table_draw(table, page);
}

static void add_usage(Table *table, const json_t *usage)
{
    g_autofree char *waited = format_seconds(usage, "waiting_seconds"), *ran = format_seconds(usage, "running_seconds");
    g_autofree char *memory = format_memory(usage, "peak_memory_bytes");
    bool known = json_is_object(usage);

    table_add(table, "%s", known ? waited : "-");
    table_add(table, "%s", known ? ran : "-");
    table_add(table, known ? "%.2f" : "-", json_get_number(usage, "cpu_hours"));
    table_add(table, known ? "%.2f" : "-", json_get_number(usage, "gpu_hours"));
    table_add(table, "%s", json_get_int(usage, "peak_memory_bytes") ? memory : "-");
    table_add(table, known ? "%.0f" : "-", json_get_number(usage, "attempts"));
    table_add(table, json_is_number(json_object_get(usage, "goodput")) ? "%.0f%%" : "-",
              100 * json_get_number(usage, "goodput"));
}

void draw_usage_table(const json_t *jobs, Page *page)
{
    static const char *const summed[] = {"waiting_seconds", "running_seconds", "cpu_hours", "gpu_hours", "attempts"};
    g_autoptr(Table) table =
        table_new("NAME", "PHASE", "WAITED", "RAN", "CPU HOURS", "GPU HOURS", "PEAK MEMORY", "ATTEMPTS", "KEPT", NULL);
    g_autoptr(json_t) total = json_object(), shown = in_order_shown(jobs, page);
    json_t *job;
    size_t i;

    table_may_drop(table, "PHASE,ATTEMPTS,KEPT,WAITED,PEAK MEMORY,RAN");
    json_array_foreach (shown, i, job) {
        const json_t *usage = json_object_get(job, "usage");

        table_add(table, "%s", json_get_string(job, "name"));
        add_phase(table, job);
        add_usage(table, usage);
        for (size_t k = 0; k < G_N_ELEMENTS(summed); k++)
            json_object_set_new(total, summed[k],
                                json_real(json_get_number(total, summed[k]) + json_get_number(usage, summed[k])));
    }
    if (json_array_size(jobs) > 1) {
        table_add(table, "(total)");
        table_add(table, "%s", "");
        add_usage(table, total);
    }
    table_draw(table, page);
}

static void add_values(Table *table, const json_t *member)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const char *field;
    json_t *value;

    json_object_foreach (json_object_get(member, "sweep_values"), field, value)
        g_string_append_printf(text, "%s%s=%s", text->len ? " " : "",
                               strrchr(field, '.') ? strrchr(field, '.') + 1 : field, json_string_value(value));
    table_add(table, "%s", text->str);
}

void draw_sweep_table(const json_t *members, Page *page)
{
    g_autoptr(Table) table = table_new("NAME", "VALUES", "PHASE", "PROGRESS", "STEP", "LOSS", "VALIDATION", "TOKENS/S",
                                       "LEFT", "NODES", "RAN", "REASON", NULL);
    g_autoptr(json_t) shown = in_order_shown(members, page);
    json_t *member;
    size_t i;

    table_keep_from_pipes(table, "PROGRESS,TOKENS/S,LEFT,NODES");
    table_may_drop(table, "VALUES,RAN,PROGRESS,NODES,TOKENS/S,LEFT,STEP,LOSS");
    table_ends_in_prose(table);
    json_array_foreach (shown, i, member) {
        g_autofree char *ran = format_seconds(json_object_get(member, "usage"), "running_seconds");

        table_add(table, "%s", json_get_string(member, "name"));
        add_values(table, member);
        add_phase(table, member);
        add_bar_and_step(table, member, &page->screen);
        add_loss(table, member, "loss", &page->screen);
        add_loss(table, member, "eval_loss", &page->screen);
        add_speed_and_time_left(table, member);
        add_nodes(table, member);
        table_add(table, "%s", ran);
        add_reason(table, member, &page->screen);
    }
    table_draw(table, page);
}
