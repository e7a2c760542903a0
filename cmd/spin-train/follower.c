#include "cmd/spin-train/follower.h"

#include "cmd/cli/exit_codes.h"
#include "cmd/spin-train/engine.h"
#include "cmd/spin-train/notice.h"
#include "syncset/protocol/wire.h"

typedef struct {
    const Run *run;
    Wire *wire;
    json_t *progress; /* It is held for the next tick, which spares rank 0 in a large gang. */
    int64_t silent_ms;
} Follower;

static void on_report(json_t *report, void *data)
{
    Follower *follower = data;

    if (union_find_case(to_leader_cases, report) == TO_LEADER_PROGRESS) {
        json_decref(follower->progress);
        follower->progress = json_incref(report);
    } else {
        wire_send(follower->wire, json_incref(report));
    }
}

static void on_received(const Frame *frame, void *data)
{
    Follower *follower = data;
    g_auto(ToFollower) message = {0};
    g_autoptr(GError) error = NULL;

    follower->silent_ms = 0;
    if (!to_follower_decode(frame->message, &message, &error)) {
        g_prefix_error(&error, "rank 0 sent a bad message: ");
        run_exit(follower->run, EXIT_JOB_FAILED, error->message);
    }
    if (message.type == TO_FOLLOWER_START)
        engine_start(&message.start, follower->run->launcher.rank, on_report, follower);
    else if (message.type == TO_FOLLOWER_ORDER)
        engine_order(message.order.order);
    else if (message.type == TO_FOLLOWER_EXIT)
        run_exit(follower->run, message.exit.exit_code, NULL);
}

static void on_closed(const GError *cause, void *data)
{
    run_exit(((Follower *)data)->run, EXIT_JOB_FAILED, "rank 0 is gone");
}

static gboolean on_tick(void *data)
{
    Follower *follower = data;
    const SyncSet *spec = follower->run->file.spec;

    wire_send(follower->wire, g_steal_pointer(&follower->progress) ?: to_leader_encode(&(ToLeader){TO_LEADER_BEAT}));
    follower->silent_ms += tick_ms(spec);
    if (follower->silent_ms > spec->restart.hang_timeout_ms)
        run_exit(follower->run, EXIT_JOB_FAILED, "rank 0 has been silent for hang_timeout");
    return G_SOURCE_CONTINUE;
}

void follow(const Run *run)
{
    static const WireHandlers handlers = {on_received, on_closed};
    g_autoptr(GError) error = NULL;
    /* Rank 0 says nothing until the last rank has come. */
    Follower follower = {run, .silent_ms = -run->rendezvous_timeout_ms};

    follower.wire = notice_follow(run, &handlers, &follower, &error);
    if (!follower.wire)
        run_exit(run, exit_code_for(error), error->message);
    g_timeout_add(tick_ms(run->file.spec), on_tick, &follower);
    while (true)
        g_main_context_iteration(NULL, true);
}
