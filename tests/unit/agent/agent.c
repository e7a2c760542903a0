/* A real agent, with this test as its controller. */
#include "agent/node/agent.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "agent/node/agent_log.h"
#include "agent/process/processes.h"
#include "syncset/base/files.h"
#include "syncset/protocol/messages.h"
#include "syncset/protocol/wire.h"
#include "tests/unit/test_folder.h"

typedef struct {
    char *folder;
    pid_t agent;
    Wire *wire;
    int beats;
    GangReport *report; /* It is the last one. */
} Controller;

#define AWAIT(condition) \
    while (!(condition)) \
    g_main_context_iteration(NULL, true)

static void on_frame(const Frame *frame, void *data)
{
    Controller *controller = data;
    g_auto(ToController) message = {0};

    g_assert_true(to_controller_decode(frame->message, &message, NULL));
    controller->beats += message.type == TO_CONTROLLER_BEAT;
    if (message.type == TO_CONTROLLER_GANG) {
        gang_report_free(controller->report);
        controller->report = codec_copy(&gang_report_codec, &message.gang);
    }
}

static void on_closed(const GError *cause, void *data)
{
    g_error("the agent is gone: %s", cause->message);
}

static char *path_in(const Controller *controller, const char *name)
{
    return g_build_filename(controller->folder, name, NULL);
}

static void start_agent(Controller *controller)
{
    g_auto(Fd) listener = unix_listen(controller->folder, "socket", NULL);

    controller->agent = fork();
    if (controller->agent == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        agent_log_open(controller->folder);
        agent_serve(controller->folder, listener);
        _exit(0);
    }
}

static void connect_to_agent(Controller *controller)
{
    static const WireHandlers handlers = {on_frame, on_closed};
    int fd = unix_connect(controller->folder, "socket", NULL);

    g_assert_cmpint(fd, >=, 0);
    controller->wire = wire_new(fd, &handlers, controller);
    wire_send(controller->wire, to_agent_encode(&(ToAgent){TO_AGENT_HELLO, .hello = {PROTOCOL_VERSION, 50}}));
}

static void set_up(Controller *controller, const void *unused)
{
    *controller = (Controller){g_strdup(test_folder()), .report = codec_new(&gang_report_codec)};
    start_agent(controller);
    connect_to_agent(controller);
}

/* The agent ends by itself, once it has neither a connection nor a live gang. */
static void tear_down(Controller *controller, const void *unused)
{
    int status;

    wire_free(controller->wire);
    g_assert_cmpint(waitpid(controller->agent, &status, 0), ==, controller->agent);
    g_assert_cmpint(status, ==, 0);
    gang_report_free(controller->report);
    g_free(controller->folder);
}

static json_t *want(DesiredState desired, Launch *launch)
{
    return to_agent_encode(&(ToAgent){TO_AGENT_WANT, .want = {1, 1, desired, 700, UNSET, UNSET, launch}});
}

static json_t *want_to_prepare(const Controller *controller)
{
    g_autoptr(SyncSet) spec =
        syncset_from_yaml("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: a}, spec: {command: [\"yes\"]}}",
                          controller->folder, NULL);
    g_autoptr(GPtrArray) ranks = g_ptr_array_new();
    g_autoptr(json_t) inputs = json_object();

    g_ptr_array_add(ranks, &(RankBooking){0});
    return want(DESIRED_PREPARE, &(Launch){1, 1, controller->folder, spec, 1, 1, .master_address = "127.0.0.1", ranks,
                                           .local = true, "/", "/", .inputs = inputs});
}

static void await_beats(Controller *controller, int count)
{
    controller->beats = 0;
    AWAIT(controller->beats >= count);
}

static bool has_logged(const Controller *controller, const char *words)
{
    g_autofree char *path = path_in(controller, "agent.log"), *text = NULL;

    return g_file_get_contents(path, &text, NULL, NULL) && strstr(text, words);
}

static void test_a_malformed_message_is_named(Controller *controller, const void *unused)
{
    json_t *prepare = want_to_prepare(controller);

    wire_send(controller->wire, json_pack("{s:s}", "type", "of a later release"));
    wire_send(controller->wire, json_pack("{s:s, s:i, s:i}", "type", "release", "job", 1, "attempt", 1));
    wire_send(controller->wire, json_pack("{s:s, s:s}", "type", "signal", "job", "1"));
    json_object_del(json_object_get(prepare, "launch"), "world_size");
    wire_send(controller->wire, prepare);

    AWAIT(controller->report->state == GANG_ENDED);
    g_assert_cmpstr(controller->report->error, ==, "a \"want\" message is malformed: launch.world_size is missing");
    AWAIT(has_logged(controller, "launch.world_size is missing"));
    g_assert_true(has_logged(controller, "a \"release\" message is malformed: it names neither"));
    g_assert_true(has_logged(controller, "a \"signal\" message is malformed: job is not an integer"));
    g_assert_false(has_logged(controller, "later release"));
}

static void test_the_agents_log_is_bounded(Controller *controller, const void *unused)
{
    g_autofree char *log = path_in(controller, "agent.log"), *older = path_in(controller, "agent.log.1");

    await_beats(controller, 1);
    g_assert_cmpint(truncate(log, 1 << 20), ==, 0);
    wire_send(controller->wire, json_pack("{s:s}", "type", "release"));
    AWAIT(has_logged(controller, "malformed"));
    g_assert_cmpint(file_size(log), <, 200);
    g_assert_cmpint(file_size(older), ==, 1 << 20);
}

static int64_t bytes_written_by(pid_t pid)
{
    g_autofree char *counts = process_file(pid, "io", NULL);

    g_assert_nonnull(counts);
    return g_ascii_strtoll(strstr(counts, "wchar:") + strlen("wchar:"), NULL, 10);
}

/* Opening a FIFO to write hangs until someone opens it to read. */
static void test_a_hung_log_holds_back_its_rank_and_nothing_else(Controller *controller, const void *unused)
{
    g_autofree char *log = path_in(controller, "gangs/1-1/rank-0.log");

    wire_send(controller->wire, want_to_prepare(controller));
    AWAIT(controller->report->state == GANG_READY);
    g_assert_cmpint(mkfifo(log, 0600), ==, 0);
    wire_send(controller->wire, want(DESIRED_RUN, NULL));
    AWAIT(((RankReport *)controller->report->ranks->pdata[0])->beats > 1);

    pid_t rank = ((RankReport *)controller->report->ranks->pdata[0])->pid;
    await_beats(controller, 10);
    g_assert_cmpint(bytes_written_by(rank), <, 5 << 20);
    wire_send(controller->wire, want(DESIRED_KILL, NULL));
    AWAIT(kill(rank, 0) != 0);
    await_beats(controller, 2);
    g_assert_cmpint(controller->report->state, ==, GANG_RUNNING);

    g_auto(Fd) reader = open(log, O_RDONLY | O_CLOEXEC);
    g_assert_cmpint(reader, >=, 0);
    AWAIT(controller->report->state == GANG_ENDED);
    g_assert_cmpint(((RankReport *)controller->report->ranks->pdata[0])->signal, ==, SIGKILL);
    wire_send(controller->wire, want(DESIRED_FORGET, NULL));
    AWAIT(controller->report->state == GANG_MISSING);
    g_assert_cmpint(file_size(log), ==, -1);
}

static void test_an_agent_that_has_recovered_a_gang_waits_for_its_controller(Controller *controller, const void *unused)
{
    g_autofree char *journal = path_in(controller, "gangs/1-1/" JOURNAL_FILE);

    wire_send(controller->wire, want_to_prepare(controller));
    AWAIT(controller->report->state == GANG_READY);
    kill(controller->agent, SIGKILL);
    waitpid(controller->agent, NULL, 0);
    wire_free(controller->wire);

    start_agent(controller);
    do
        g_usleep(50000);
    while (file_size(journal) <= 0);
    connect_to_agent(controller);
    wire_send(controller->wire, want(DESIRED_RUN, NULL));
    AWAIT(controller->report->state == GANG_ENDED);
    g_assert_true(controller->report->interrupted);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/agent/malformed", Controller, NULL, set_up, test_a_malformed_message_is_named, tear_down);
    g_test_add("/agent/bounded-log", Controller, NULL, set_up, test_the_agents_log_is_bounded, tear_down);
    g_test_add("/agent/hung-log", Controller, NULL, set_up, test_a_hung_log_holds_back_its_rank_and_nothing_else,
               tear_down);
    g_test_add("/agent/recovery", Controller, NULL, set_up,
               test_an_agent_that_has_recovered_a_gang_waits_for_its_controller, tear_down);
    return g_test_run();
}
