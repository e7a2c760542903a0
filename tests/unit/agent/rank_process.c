/* The agent's side of a supervisor, with this test as both the supervisor and its rank. */
#include "agent/node/rank_process.h"

typedef struct {
    int64_t step, cpu_ms;
    bool has_exited;
} Heard;

static void on_event(const GangEvent *event, void *data)
{
    Heard *heard = data;

    g_assert_cmpint(event->type, !=, GANG_FAILED);
    if (event->type == GANG_RANK_REPORTED)
        heard->step = event->report->halted.step;
    if (event->type == GANG_RANK_MEASURED)
        heard->cpu_ms = event->cpu_ms;
    heard->has_exited = event->type == GANG_RANK_EXITED;
}

static void say(Fd fd, const char *text)
{
    g_assert_true(write_fully(fd, text, strlen(text), "", NULL));
    while (g_main_context_iteration(NULL, false))
        continue;
}

static void test_a_supervisor_is_heard_within_a_line_of_its_rank_and_during_a_pause(void)
{
    static const RankHandlers handlers = {on_event};
    Heard heard = {0};
    SupervisorEnds ends;
    RankProcess *process = rank_process_new(0, NULL, &handlers, &heard, &ends, NULL);

    say(ends.reports, "{\"type\": \"halted\", ");
    rank_process_pause(process, true);
    say(ends.socket, "{\"type\": \"usage\", \"cpu_ms\": 5, \"peak_memory_bytes\": 1}\n");
    g_assert_cmpint(heard.cpu_ms, ==, 5);
    rank_process_pause(process, false);
    say(ends.reports, "\"step\": 7}\n");
    g_assert_cmpint(heard.step, ==, 7);

    supervisor_ends_close(&ends);
    rank_process_watch(process, 0);
    g_assert_true(heard.has_exited);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/rank-process/channels", test_a_supervisor_is_heard_within_a_line_of_its_rank_and_during_a_pause);
    return g_test_run();
}
