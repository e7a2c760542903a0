#include "cmd/spinctl/follow.h"

#include <unistd.h>

#include "cmd/cli/live.h"
#include "cmd/cli/view/jobs.h"
#include "cmd/spinctl/loss_files.h"
#include "cmd/spinctl/members.h"

enum {
    PLAIN_LINE_US = 10 * G_USEC_PER_SEC,
    REFRESH_US = G_USEC_PER_SEC,
    GOES_ON = -1,
};

/* The controller tells of one job's changes as they come. That is the first that has not ended; the rest are polled. */
typedef struct {
    GStrv names;
    json_t *statuses; /* by name, for the table of several */
    LossFiles *losses;
    int64_t refreshed_at_us;
} Followed;

/* What has been said of the job that is waited for. */
typedef struct {
    char *sentence;
    int64_t attempt, next_line_us, next_frame_us;
    bool has_frame;
} Said;

void on_interrupt_leave_running(const char *name)
{
    if (name)
        on_interrupt_say("stopped watching; %s goes on, and `spinctl cancel %s` ends it", name, name);
    else
        on_interrupt_say("stopped watching; the jobs go on, and `spinctl cancel NAME` ends one");
}

void print_status(FILE *stream, const json_t *status)
{
    int fd = stream == stderr ? STDERR_FILENO : STDOUT_FILENO;
    g_auto(Page) page = page_new(screen_of(fd));

    draw_sentence(status, &page);
    live_erase();
    terminal_write(fd, page.text->str);
}

static void refresh(Followed *followed, const json_t *newest)
{
    bool is_due = g_get_monotonic_time() >= followed->refreshed_at_us + REFRESH_US;

    for (char **name = followed->names; is_due && *name; name++) {
        const json_t *known = json_object_get(followed->statuses, *name);

        if (!known || (json_is_object(known) && !status_has_ended(known)))
            json_object_set_new(followed->statuses, *name, ask_if_there(*name) ?: json_null());
    }
    if (is_due)
        followed->refreshed_at_us = g_get_monotonic_time();
    json_object_update(json_object_get(followed->statuses, json_get_string(newest, "name")), (json_t *)newest);
}

static bool are_of_one_sweep(const json_t *jobs)
{
    const char *sweep = json_get_string(json_array_get(jobs, 0), "sweep");

    for (size_t i = 1; i < json_array_size(jobs); i++)
        if (g_strcmp0(sweep, json_get_string(json_array_get(jobs, i), "sweep")) != 0)
            return false;
    return sweep;
}

static void draw_several(Followed *followed, const json_t *newest, Page *page)
{
    g_autoptr(json_t) jobs = json_array();
    const char *name;
    json_t *status;

    refresh(followed, newest);
    json_object_foreach (followed->statuses, name, status)
        if (json_is_object(status))
            json_array_append(jobs, status);
    draw_tally(jobs, page);
    if (are_of_one_sweep(jobs)) {
        loss_files_add_results(followed->losses, jobs);
        draw_sweep_table(jobs, page);
    } else {
        draw_job_table(jobs, g_get_real_time() / G_USEC_PER_SEC, page);
    }
}

/* The last frame of one job goes without its sentence, which is printed after it. */
static void show_frame(Followed *followed, const json_t *status, bool is_last)
{
    g_auto(Page) page = live_page(STDERR_FILENO);

    if (followed->names[1]) {
        draw_several(followed, status, &page);
    } else {
        if (!is_last)
            draw_sentence(status, &page);
        draw_progress(status, json_get_int(status, "max_steps") ? loss_files_read(followed->losses, status) : NULL,
                      &page);
    }
    live_show(STDERR_FILENO, &page);
}

/* A frame is drawn over, so why a job began again is also said for good. */
static void report_live(Followed *followed, const json_t *status, Said *said)
{
    if (said->attempt && json_get_int(status, "attempt") > said->attempt)
        print_status(stderr, status);
    else if (g_get_monotonic_time() < said->next_frame_us)
        return; /* A fast job brings news a hundred times a second. */
    said->attempt = json_get_int(status, "attempt");
    said->has_frame = true;
    show_frame(followed, status, false);
    said->next_frame_us = g_get_monotonic_time() + REDRAW_US / 2;
}

static void report_plainly(const json_t *status, Said *said)
{
    g_autofree char *sentence = status_sentence(status);

    if (g_strcmp0(sentence, said->sentence) != 0 && status_phase(status) != PHASE_STOPPING) {
        print_status(stderr, status);
        replace_text(&said->sentence, g_steal_pointer(&sentence));
    }
    if (status_phase(status) != PHASE_RUNNING || json_get_int(status, "max_steps") == 0 ||
        g_get_monotonic_time() < said->next_line_us)
        return;

    g_auto(Page) figures = page_new(PIPE_SCREEN);
    draw_figures(status, &figures);
    fprintf(stderr, "%s  %s", json_get_string(status, "name"), figures.text->str);
    said->next_line_us = g_get_monotonic_time() + PLAIN_LINE_US;
}

static int outcome(const json_t *status)
{
    if (status_has_ended(status))
        return status_phase(status) == PHASE_SUCCEEDED ? EXIT_DONE : EXIT_JOB_FAILED;
    if (status_phase(status) == PHASE_SUSPENDED && json_get_bool(status, "out_of_time"))
        return EXIT_JOB_FAILED;
    return json_get_bool(status, "after_failed") ? EXIT_JOB_FAILED : GOES_ON;
}

static void suggest_trying(const json_t *status)
{
    Screen screen = screen_of(STDERR_FILENO);
    const char *folder = path_on_screen(json_get_string(status, "output_dir"), &screen);
    g_autofree char *quoted = g_shell_quote(folder);

    print_sentence(stderr, "try it: spinctl generate %s --prompt TEXT",
                   g_regex_match_simple("^[\\w./-]+$", folder, 0, 0) ? folder : quoted);
}

static int conclude(Followed *followed, const json_t *status, const Said *said)
{
    bool has_trained =
        said->has_frame && !followed->names[1] && json_get_int(status, "step") && terminal_can_redraw(STDERR_FILENO);

    if (has_trained) {
        show_frame(followed, status, true);
        live_keep();
    }
    print_status(status_has_ended(status) ? stdout : stderr, status);
    if (has_trained && status_phase(status) == PHASE_SUCCEEDED)
        suggest_trying(status);
    return outcome(status);
}

static int follow_one(Followed *followed, const char *name, int64_t until_us, Said *said)
{
    client_forget_watch();

    /* However short the time, a job that has ended is seen to have. */
    g_autoptr(json_t) status = next_status(name, INT64_MAX);
    for (;; update_status(&status, name, MIN(until_us, g_get_monotonic_time() + REDRAW_US))) {
        if (json_is_null(status)) {
            print_sentence(stderr, "%s was deleted", name);
            return EXIT_JOB_FAILED;
        }
        if (outcome(status) != GOES_ON)
            return conclude(followed, status, said);
        if (terminal_can_redraw(STDERR_FILENO))
            report_live(followed, status, said);
        else
            report_plainly(status, said);
        if (g_get_monotonic_time() >= until_us) {
            live_keep();
            print_sentence(stderr, "%s has not ended, and the time is up", name);
            return EXIT_NO_ANSWER;
        }
    }
}

int follow_to_the_end(char *const *names, int64_t until_us)
{
    on_interrupt_leave_running(names[1] ? NULL : names[0]);

    g_auto(GStrv) jobs = ask_for_jobs_named(names);
    g_autoptr(json_t) statuses = json_object();
    g_autoptr(LossFiles) losses = loss_files_new();
    Followed followed = {jobs, statuses, losses, -REFRESH_US};
    int code = EXIT_DONE;

    for (char **job = jobs; *job && code != EXIT_NO_ANSWER; job++) {
        Said said = {.next_line_us = g_get_monotonic_time() + PLAIN_LINE_US};

        code = follow_one(&followed, *job, until_us, &said) ?: code;
        g_free(said.sentence);
    }
    return code;
}
