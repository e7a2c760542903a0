#include <unistd.h>

#include "cmd/cli/live.h"
#include "cmd/cli/view/jobs.h"
#include "cmd/spinctl/follow.h"
#include "cmd/spinctl/members.h"
#include "cmd/spinctl/spec_input.h"
#include "syncset/base/suggest.h"

typedef struct {
    const char *name; /* or NULL for all jobs */
    bool is_sweep, of_usage, is_filtered;
    json_t *filter;
    LossFiles *losses;
} Query;

static int phase_named(const char *name)
{
    for (int phase = 0; phase < N_PHASES; phase++)
        if (g_ascii_strcasecmp(name, phase_names[phase]) == 0)
            return phase;

    g_autofree char *choices = g_strjoinv(", ", (char **)phase_names), *hint = suggestion(name, phase_names);
    die(EXIT_BAD_INPUT, "--phase takes %s; not \"%s\"%s", choices, name, hint);
}

static json_t *make_filter(char *const *phases, char *const *labels)
{
    g_autofree char *joined = phases ? g_strjoinv(",", (char **)phases) : NULL;
    g_auto(GStrv) names = g_strsplit(joined ?: "", ",", -1);
    int wanted = 0;

    for (char **name = names; *name; name++)
        wanted |= 1 << phase_named(g_strstrip(*name));
    return json_pack("{s:i, s:o*}", "phases", wanted, "labels", parse_pairs("--label", labels));
}

/* One job's status, or an array. */
static json_t *ask_for_status(const Query *query)
{
    if (query->is_sweep)
        return ask_for_sweep(query->name, query->filter, query->losses);
    return query->name ? ask_about("job", query->name) : ask_for_all("jobs", json_copy(query->filter));
}

static bool all_have_ended(const json_t *status)
{
    for (size_t i = 0; i < json_array_size(status); i++)
        if (!status_has_ended(json_array_get(status, i)))
            return false;
    return json_is_array(status) || status_has_ended(status);
}

static void draw_several(const Query *query, const json_t *jobs, bool is_live, Page *page)
{
    if (json_array_size(jobs) == 0 && screen_is_terminal(&page->screen)) {
        page_flow(page, INK_PLAIN, 0,
                  query->is_filtered
                      ? "no job matches\n"
                      : "no jobs yet; `spinctl init` writes a spec, and `spinctl apply FILE` starts it\n");
        return;
    }
    if (is_live)
        draw_tally(jobs, page);
    if (query->of_usage)
        draw_usage_table(jobs, page);
    else if (query->is_sweep)
        draw_sweep_table(jobs, page);
    else
        draw_job_table(jobs, g_get_real_time() / G_USEC_PER_SEC, page);
}

static void draw(const Query *query, json_t *status, bool is_live, Page *page)
{
    g_autoptr(json_t) jobs = json_is_array(status) ? json_incref(status) : json_pack("[O]", status);
    bool has_plot = is_live && json_get_int(status, "max_steps");

    if (json_is_array(status) || query->of_usage)
        draw_several(query, jobs, is_live, page);
    else
        draw_job(status, has_plot ? loss_files_read(query->losses, status) : NULL, page);
}

static void print_once(const Query *query, json_t *status, Format format)
{
    g_auto(Page) page = output_page();

    if (format == FORMAT_JSON)
        print_json(status);
    else
        draw(query, status, false, &page);
    print_page(&page);
}

static void show_frame(const Query *query, json_t *status)
{
    g_auto(Page) frame = live_page(STDOUT_FILENO);

    draw(query, status, true, &frame);
    live_show_alone(STDOUT_FILENO, &frame);
}

/* A frame may leave out members of a sweep, or a failure's last output, so these are printed anew. */
static void conclude(const Query *query, json_t *status, Format format)
{
    if (format == FORMAT_TEXT && terminal_can_redraw(STDOUT_FILENO) && !query->is_sweep &&
        status_phase(status) != PHASE_FAILED) {
        show_frame(query, status);
        live_keep();
    } else {
        live_erase();
        print_once(query, status, format);
    }
}

static void watch(const Query *query, Format format)
{
    on_interrupt_leave_running(query->name);
    for (;;) {
        g_autoptr(json_t) status = ask_for_status(query);

        if (query->name && all_have_ended(status)) {
            conclude(query, status, format);
            return;
        }
        /* It is drawn more often than it is asked for, to follow a resize. */
        for (int slept_us = 0; slept_us < G_USEC_PER_SEC; slept_us += REDRAW_US) {
            if (format == FORMAT_TEXT && terminal_can_redraw(STDOUT_FILENO))
                show_frame(query, status);
            else if (slept_us == 0)
                print_once(query, status, format);
            flush_output();
            g_usleep(REDRAW_US);
        }
    }
}

static int run(const Verb *verb, char **argv)
{
    gboolean watches = false, usage = false;
    g_auto(GStrv) phases = NULL, labels = NULL;
    GOptionEntry options[] = {
        {"watch", 'w', 0, G_OPTION_ARG_NONE, &watches,
         "Keep it up to date, until the job ends; Ctrl-C leaves it running"},
        {"phase", 0, 0, G_OPTION_ARG_STRING_ARRAY, &phases, "Only jobs in these phases", "PHASE,..."},
        {"label", 'l', 0, G_OPTION_ARG_STRING_ARRAY, &labels, "Only jobs with this label; may be repeated", "K=V"},
        {"usage", 'u', 0, G_OPTION_ARG_NONE, &usage, "Show the time, CPU and GPU hours and memory that jobs have used"},
        {0}};
    Format format;
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){options, 0, 1, FORMAT_JSON}, &format);
    g_autoptr(json_t) filter = make_filter(phases, labels);
    g_autoptr(LossFiles) losses = loss_files_new();
    g_auto(GStrv) members = names[0] ? ask_for_members(names[0]) : NULL;
    Query query = {names[0], members && !g_str_equal(members[0], names[0]), usage, phases || labels, filter, losses};

    if (query.name && !query.is_sweep && query.is_filtered)
        die(EXIT_BAD_INPUT, "--phase and --label choose among all jobs or a sweep's; %s is no sweep", query.name);
    if (watches) {
        watch(&query, format);
    } else {
        g_autoptr(json_t) status = ask_for_status(&query);

        print_once(&query, status, format);
    }
    return EXIT_DONE;
}

const Verb verb_status = {"status", "[NAME]", "Where a job stands and why; without a name, all jobs", run,
                          "spinctl status wikitext --watch\n"
                          "spinctl status --phase pending,running --label team=nlp"};
