/* Any rank but 0. */
#include "cmd/cli/exit_codes.h"
#include "cmd/spin-train/engine.h"
#include "cmd/spin-train/meeting.h"
#include "cmd/spin-train/roles.h"
#include "syncset/protocol/wire.h"

typedef struct {
    const Run *run;
    Wire *wire;
    json_t *progress; /* held for the next tick, which spares rank 0 in a large gang */
    int64_t silent_ms;
} Follower;

static void on_report(json_t *report, void *data)
{
    Follower *follower = data;

    if (g_str_equal(json_get_string(report, "type"), "progress")) {
        json_decref(follower->progress);
        follower->progress = json_incref(report);
    } else {
        wire_send(follower->wire, json_incref(report));
    }
}

static void on_received(const Frame *frame, void *data)
{
    Follower *follower = data;
    const char *type = json_get_string(frame->message, "type");

    follower->silent_ms = 0;
    if (g_str_equal(type, "start"))
        engine_start(frame->message, follower->run->launcher.rank, on_report, follower);
    else if (g_str_equal(type, "end"))
        leave(follower->run, (int)json_get_int(frame->message, "exit_code"), NULL);
}

static void on_closed(const GError *cause, void *data)
{
    leave(((Follower *)data)->run, EXIT_JOB_FAILED, "rank 0 is gone");
}

static gboolean on_tick(void *data)
{
    Follower *follower = data;

    if (follower->progress)
        wire_send(follower->wire, g_steal_pointer(&follower->progress));
    follower->silent_ms += tick_ms(follower->run);
    if (follower->silent_ms > follower->run->file.spec->restart.hang_timeout_ms)
        leave(follower->run, EXIT_JOB_FAILED, "rank 0 has been silent for hang_timeout");
    return G_SOURCE_CONTINUE;
}

void follow(const Run *run)
{
    static const WireHandlers handlers = {on_received, on_closed};
    g_autoptr(GError) error = NULL;
    int link = meeting_join(&run->launcher, run->file.spec->output_dir, run->meeting_timeout_ms, &error);
    /* Rank 0 says nothing until the last rank has come. */
    Follower follower = {run, .silent_ms = -run->meeting_timeout_ms};

    if (link < 0)
        leave(run, exit_code_for(error), error->message);
    follower.wire = wire_new(link, &handlers, &follower);
    g_timeout_add(tick_ms(run), on_tick, &follower);
    while (true)
        g_main_context_iteration(NULL, true);
}
