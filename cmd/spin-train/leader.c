/* Rank 0, which also holds output_dir's lock. If the gang breaks, it saves the step that it has, and all fail. */
#include "cmd/cli/exit_codes.h"
#include "cmd/spin-train/engine.h"
#include "cmd/spin-train/meeting.h"
#include "cmd/spin-train/opening.h"
#include "cmd/spin-train/results.h"
#include "cmd/spin-train/roles.h"
#include "syncset/base/background.h"
#include "syncset/protocol/protocol.h"
#include "syncset/protocol/wire.h"

/* What is known of why the gang broke, least telling first. */
typedef enum {
    FAULT_NONE,
    FAULT_HALT,
    FAULT_LOSS,
    FAULT_ERROR,
} Fault;

typedef struct Leader Leader;

typedef struct {
    Leader *leader;
    int rank;
    Wire *wire; /* NULL for rank 0 */
    int64_t collectives;
    bool ended;
    bool is_out; /* halted or gone: it sends no more parts */
} Peer;

struct Leader {
    const Run *run;
    Meeting meeting;
    Peer *peers;
    int running; /* ranks that have started and not ended */
    OutputDir folder;
    Results results;

    enum {
        OPENING,
        TRAINING,
        EXPORTING
    } stage;
    RankEnd own_end;
    int64_t began_ms;
    int64_t idle_ms; /* since any rank got anywhere, or since the gang broke */
    Fault fault;
    char *cause;
    int exit_code;
};

static void tell_all(const Leader *leader, json_t *message)
{
    for (int rank = 1; rank < leader->run->launcher.world_size; rank++)
        if (leader->peers[rank].wire)
            wire_send(leader->peers[rank].wire, json_incref(message));
    json_decref(message);
}

static G_NORETURN void end(Leader *leader, int exit_code, const char *error)
{
    if (leader->folder.token) {
        remove_tree(leader->folder.staging, NULL);
        output_dir_clear(&leader->folder);
    }
    if (error)
        g_printerr("spin-agent: %s\n", error);
    tell_all(leader, json_pack("{s:s, s:i}", "type", "end", "exit_code", exit_code));
    leave(leader->run, exit_code, NULL);
}

static bool export(void *data, GError **error)
{
    return output_dir_export(&((Leader *)data)->folder, error);
}

static void on_exported(void *data, const GError *error)
{
    Leader *leader = data;

    if (error)
        end(leader, EXIT_JOB_FAILED, error->message);
    g_print("%s: finished; the results are in %s\n", leader->run->file.spec->name, leader->run->file.spec->output_dir);
    end(leader, EXIT_DONE, NULL);
}

/* Rank 0 cannot rescue sharded state, so a save that the survivors are finishing is the newest to be had. */
static bool awaits_parts(const Leader *leader)
{
    if (leader->run->file.spec->train->args.zero_stage == 0 || leader->results.saves.length == 0)
        return false;
    for (int rank = 1; rank < leader->run->launcher.world_size; rank++)
        if (!leader->peers[rank].ended && !leader->peers[rank].is_out)
            return true;
    return false;
}

static void end_if_done(void *data)
{
    Leader *leader = data;
    const SyncSet *spec = leader->run->file.spec;
    bool has_all = leader->peers[0].ended && !awaits_parts(leader);
    bool settled = leader->fault ? has_all || leader->idle_ms > spec->restart.grace_period_ms : leader->running == 0;

    if (leader->stage != TRAINING || !settled || leader->results.busy)
        return;
    if (!leader->fault && !leader->results.last_error && leader->own_end == RANK_FINISHED) {
        leader->stage = EXPORTING;
        run_in_background(export, on_exported, leader);
        return;
    }
    if (leader->exit_code != EXIT_BAD_INPUT)
        g_print("%s: stopped; running it again goes on from step %" G_GINT64_FORMAT "\n", spec->name,
                MAX(MAX(leader->results.step, leader->folder.resume_step), 0));
    if (leader->fault)
        end(leader, leader->exit_code, leader->cause);
    if (leader->results.last_error)
        end(leader, EXIT_JOB_FAILED, leader->results.last_error->message);
    end(leader, RANK_EXIT_STOPPED, NULL);
}

/* Takes `cause`. */
static void break_gang(Leader *leader, Fault fault, int exit_code, char *cause)
{
    if (!leader->fault)
        leader->idle_ms = 0;
    if (fault > leader->fault) {
        leader->fault = fault;
        leader->exit_code = exit_code;
        replace_text(&leader->cause, g_steal_pointer(&cause));
    }
    g_free(cause);
    engine_order(ORDER_RESCUE);
}

static void note_end(Peer *peer, const json_t *report)
{
    Leader *leader = peer->leader;
    RankEnd how = json_get_int(report, "end");

    peer->ended = true;
    leader->running--;
    if (peer->rank == 0)
        leader->own_end = how;
    if (how == RANK_FAILED)
        break_gang(leader, FAULT_ERROR, (int)json_get_int(report, "exit_code"),
                   g_strdup_printf("rank %d failed: %s", peer->rank, json_get_string(report, "error")));
}

static void on_report(json_t *report, void *data)
{
    Peer *peer = data;
    Leader *leader = peer->leader;
    const char *type = json_get_string(report, "type");

    if (!leader->fault)
        leader->idle_ms = 0;
    peer->is_out |= g_str_equal(type, "halted");
    if (g_str_equal(type, "progress"))
        peer->collectives = json_get_int(report, "collectives");
    else if (g_str_equal(type, "metric"))
        results_take_metric(&leader->results, json_object_get(report, "record"));
    else if (g_str_equal(type, "saved"))
        results_take_part(&leader->results, report);
    else if (g_str_equal(type, "halted"))
        break_gang(leader, FAULT_HALT, EXIT_JOB_FAILED, g_strdup("the ranks lost each other"));
    else if (g_str_equal(type, "ended"))
        note_end(peer, report);
    end_if_done(leader);
}

static void on_received(const Frame *frame, void *peer)
{
    on_report(frame->message, peer);
}

static void on_closed(const GError *cause, void *data)
{
    Peer *peer = data;

    peer->is_out = true;
    if (!peer->ended)
        break_gang(peer->leader, FAULT_LOSS, EXIT_JOB_FAILED, g_strdup_printf("rank %d is gone", peer->rank));
    end_if_done(peer->leader);
}

/* All stall when one hangs: it is the one that has begun the fewest collectives. */
static void report_hang(Leader *leader)
{
    const Peer *last = leader->peers;

    for (const Peer *peer = last; peer < leader->peers + leader->run->launcher.world_size; peer++)
        if (peer->collectives < last->collectives)
            last = peer;
    break_gang(leader, FAULT_LOSS, EXIT_JOB_FAILED,
               g_strdup_printf("no progress for hang_timeout; rank %d is furthest behind", last->rank));
}

static gboolean on_tick(void *data)
{
    Leader *leader = data;
    int64_t limit_ms = leader->run->file.spec->time_limit_ms;

    tell_all(leader, json_pack("{s:s}", "type", "beat"));
    if (limit_ms != UNSET && g_get_monotonic_time() / 1000 - leader->began_ms >= limit_ms)
        engine_order(ORDER_STOP);
    if (leader->running > 0)
        leader->idle_ms += tick_ms(leader->run);
    if (!leader->fault && leader->idle_ms > leader->run->file.spec->restart.hang_timeout_ms)
        report_hang(leader);
    end_if_done(leader);
    return G_SOURCE_CONTINUE;
}

static void announce(const Leader *leader, int64_t threads)
{
    const SyncSet *spec = leader->run->file.spec;
    const OutputDir *folder = &leader->folder;
    int ranks = leader->run->launcher.world_size;

    if (ranks < spec->ranks.min || ranks > spec->ranks.max)
        g_printerr("note: the launcher started %d rank%s; here spec.ranks only sets the global batch\n", ranks,
                   ranks == 1 ? "" : "s");
    g_print(
        "%s: %d rank%s of %" G_GINT64_FORMAT " thread%s, %" G_GINT64_FORMAT " steps of %" G_GINT64_FORMAT " rows%s%s\n",
        spec->name, ranks, ranks == 1 ? "" : "s", threads, threads == 1 ? "" : "s", folder->plan->max_steps,
        folder->plan->global_batch_size, folder->resume_path ? "; it goes on from " : "", folder->resume_path ?: "");
}

static void start(Leader *leader)
{
    const OutputDir *folder = &leader->folder;
    int64_t millicpus = folder->spec->resources.millicpus;
    json_int_t threads = millicpus == ALL_CPUS || millicpus == UNSET ? leader->meeting.cores : MAX(millicpus / 1000, 1);
    g_autofree char *inputs = inputs_folder(folder);
    g_autoptr(json_t) message =
        json_pack("{s:s, s:O, s:i, s:I, s:s?, s:i, s:s, s:o, s:s, s:s?, s:s}", "type", "start", "spec",
                  leader->run->file.spec->json, "world_size", leader->run->launcher.world_size, "threads", threads,
                  "master_address", leader->meeting.address, "master_port", leader->meeting.port, "token",
                  folder->token, "global_batch_size", json_integer(folder->plan->global_batch_size), "inputs", inputs,
                  "resume", folder->resume_path, "staging", folder->staging);

    announce(leader, threads);
    leader->stage = TRAINING;
    leader->running = leader->run->launcher.world_size;
    leader->results = (Results){&leader->folder, end_if_done, leader, .step = UNSET};
    tell_all(leader, json_incref(message));
    engine_start(message, 0, on_report, leader->peers);
}

static bool open_folder(void *data, GError **error)
{
    Leader *leader = data;

    return open_run(&leader->folder, &leader->run->file, leader->run->mode, error);
}

static void on_opened(void *data, const GError *error)
{
    Leader *leader = data;

    FOR_EACH (char, note, leader->run->file.all->notes)
        g_printerr("note: %s\n", note);
    if (error)
        end(leader, exit_code_for(error), error->message);
    if (leader->fault)
        end(leader, leader->exit_code, leader->cause);
    start(leader);
}

void lead(const Run *run)
{
    static const WireHandlers handlers = {on_received, on_closed};
    Leader leader = {run, .peers = g_new(Peer, run->launcher.world_size), .began_ms = g_get_monotonic_time() / 1000};
    g_autoptr(GError) error = NULL;
    bool met =
        meeting_host(&leader.meeting, &run->launcher, run->file.spec->output_dir, run->meeting_timeout_ms, &error);

    for (int rank = 0; rank < run->launcher.world_size; rank++) {
        int link = leader.meeting.links[rank];

        leader.peers[rank] = (Peer){&leader, rank, link >= 0 ? wire_new(link, &handlers, &leader.peers[rank]) : NULL};
    }
    if (!met)
        end(&leader, exit_code_for(error), error->message);
    run_in_background(open_folder, on_opened, &leader);
    g_timeout_add(tick_ms(run), on_tick, &leader);
    while (true)
        g_main_context_iteration(NULL, true);
}
