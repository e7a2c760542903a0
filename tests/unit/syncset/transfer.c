/* Fetching files over a wire. */
#include <unistd.h>

#include "syncset/base/files.h"
#include "tests/unit/syncset/support/checkpoint_sample.h"
#include "tests/unit/syncset/support/wire_ends.h"
#include "tests/unit/test_folder.h"

static Worker *writer;
static GAsyncQueue *thaw;
static GString *fetched; /* It has each fetch's name or error, as it ends. */

static void connect_afresh(void)
{
    connect_ends();
    g_string_truncate(fetched, 0);
}

/* A longer file begins with the bytes of a shorter one. */
static void write_source(const char *name, int64_t bytes)
{
    g_autofree char *path = in_folder(name), *folder = g_path_get_dirname(path), *content = g_malloc(bytes + 1);

    for (int64_t i = 0; i < bytes; i++)
        content[i] = (char)(i % 251);
    g_assert_true(make_folder(folder, NULL));
    g_assert_true(g_file_set_contents_full(path, content, bytes, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static void on_fetched(const char *name, const GError *error, void *owner)
{
    g_string_append_printf(fetched, "%s;", error ? error->message : name);
}

static char *copy_path(const char *name)
{
    g_autofree char *base = g_path_get_basename(name), *folder = in_folder("copies");

    return g_build_filename(folder, base, NULL);
}

static void fetch_on(Worker *worker, const char *name, int64_t bytes)
{
    g_autofree char *path = copy_path(name);

    transfers_request(near.transfers, &(FetchRequest){name, path, bytes, .done = on_fetched, .worker = worker});
}

static void fetch(const char *name, int64_t bytes)
{
    fetch_on(writer, name, bytes);
}

/* Waits until as many fetches have ended as `expected` lists, and forgets them. */
static void assert_fetched(const char *expected)
{
    const char *last = fetched->str;

    for (const char *end = expected; (end = strchr(end, ';')); end++) {
        size_t seen = last - fetched->str;

        while (!(last = strchr(fetched->str + seen, ';')))
            g_main_context_iteration(NULL, true);
        last++;
    }
    g_assert_cmpstr(fetched->str, ==, expected);
    g_string_truncate(fetched, 0);
}

static bool wait_for_thaw(void *data, GError **error)
{
    return g_async_queue_pop(thaw);
}

static void assert_copied(const char *name)
{
    g_autofree char *source_path = in_folder(name), *path = copy_path(name);
    g_autoptr(GBytes) source = read_bytes(source_path), copy = read_bytes(path);

    g_assert_true(g_bytes_equal(source, copy));
}

static void test_sizes(void)
{
    static const int64_t sizes[] = {0, 1, PIECE - 1, PIECE, PIECE + 1, 20 * PIECE};

    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        char name[] = {(char)('a' + i), '\0'};

        connect_afresh();
        write_source(name, sizes[i]);
        for (int again = 0; again < 2; again++) {
            fetch(name, sizes[i]);
            assert_fetched((char[]){*name, ';', '\0'});
            assert_copied(name);
            g_assert_cmpint(near.payload_bytes, ==, sizes[i]);
        }
    }
}

static void test_resumes_by_offset(void)
{
    const int64_t bytes = 80 * PIECE + 7;
    g_autofree char *path = copy_path("a");

    connect_afresh();
    write_source("a", bytes);
    fetch("a", bytes);
    while (file_size(path) < 3 * PIECE)
        g_main_context_iteration(NULL, true);

    int64_t held = file_size(path);
    connect_afresh();
    fetch("a", bytes);
    assert_fetched("a;");
    g_assert_cmpint(near.payload_bytes, >, 0);
    g_assert_cmpint(near.payload_bytes, <=, bytes - held);
    assert_copied("a");
}

static void test_growing_file(void)
{
    connect_afresh();
    write_source("log", PIECE + 60);
    fetch("log", 10);
    while (!far.lookups)
        g_main_context_iteration(NULL, true);
    fetch("log", PIECE + 50);
    fetch("log", 20);
    assert_fetched("log;");
    g_assert_cmpint(near.payload_bytes, ==, PIECE + 50);
    fetch("log", PIECE + 60);
    assert_fetched("log;");
    g_assert_cmpint(near.payload_bytes, ==, PIECE + 60);
    assert_copied("log");
}

/* `slow` has a full window of pieces that are asked for and cannot be read, or cannot be written. */
static void assert_stalls_alone(const char *slow, Worker *slow_writer)
{
    connect_afresh();
    write_source(slow, 40 * PIECE);
    write_source("other", 40 * PIECE);
    fetch_on(slow_writer, slow, 40 * PIECE);
    worker_run(hung, wait_for_thaw, NULL, NULL);
    while (far.lookups < 16)
        g_main_context_iteration(NULL, true);
    fetch("other", 40 * PIECE);
    assert_fetched("other;");
    g_assert_cmpint(far.lookups, ==, 16 + 40);
    g_async_queue_push(thaw, thaw);

    g_autofree char *expected = g_strconcat(slow, ";", NULL);
    assert_fetched(expected);
    assert_copied(slow);
}

static void test_hung_receiver(void)
{
    assert_stalls_alone("slow", hung);
}

static void test_hung_sender(void)
{
    assert_stalls_alone("hung/slow", reader);
}

static void test_malformed_messages(void)
{
    connect_afresh();
    wire_send(far.wire, json_pack("{s:s}", "type", "piece"));
    wire_send(near.wire, json_pack("{s:s, s:i, s:s, s:i, s:i}", "type", "read", "id", 1, "name", "a", "offset", 0,
                                   "bytes", PIECE + 1));
    run_until_quiet();
    assert_error_says(near.fault, SPIN_ERROR_INPUT, "id is missing");
    assert_error_says(far.fault, SPIN_ERROR_INPUT, "out of range");
}

static void test_tail_of_a_file(void)
{
    g_autofree char *path = copy_path("log");

    connect_afresh();
    write_source("log", 251 * 1000 + 9);
    transfers_request(near.transfers,
                      &(FetchRequest){"log", path, 9, .done = on_fetched, .worker = writer, .offset = 251 * 1000});
    assert_fetched("log;");
    g_assert_cmpint(near.payload_bytes, ==, 9);
    write_source("tail/log", 9);
    assert_copied("tail/log");
}

/* Makes the file too, unless it is there. */
static void fetch_for(int64_t job, TrafficKind kind, int64_t priority, const char *name, int64_t bytes)
{
    g_autofree char *source = in_folder(name), *path = copy_path(name);

    if (file_size(source) < 0)
        write_source(name, bytes);
    transfers_request(near.transfers, &(FetchRequest){name, path, bytes, .done = on_fetched, .worker = writer,
                                                      .job = job, .kind = kind, .priority = priority});
}

static void note_idle(void *is_idle, const GError *error)
{
    *(bool *)is_idle = true;
}

static bool do_nothing(void *data, GError **error)
{
    return true;
}

/* Returns once neither end has anything to do. */
static void settle(void)
{
    for (size_t heard = -1; heard != near.heard->len + far.heard->len;) {
        heard = near.heard->len + far.heard->len;
        for (int i = 0; i < 2; i++) {
            bool is_idle = false;

            worker_run(i ? reader : writer, do_nothing, note_idle, &is_idle);
            while (!is_idle)
                g_main_context_iteration(NULL, true);
            run_until_quiet();
        }
    }
}

/* Lets the oldest piece in flight arrive, after that delay. Returns false if there is none. */
static bool pass_ack(int64_t delay_ms)
{
    settle();

    g_autoptr(json_t) ack = g_queue_pop_head(&far.acks);
    if (!ack)
        return false;
    json_object_set_new(ack, "delay_us", json_integer(delay_ms * 1000));
    g_assert_true(transfers_take_frame(far.transfers, &(Frame){ack}, NULL));
    return true;
}

/* The link takes 200 ms for each piece that is in flight. */
static void run_slow_link_until(const char *name)
{
    for (settle(); !strstr(fetched->str, name); settle())
        g_assert_true(pass_ack(200 * far.acks.length));
}

static void connect_slowly(void)
{
    connect_afresh();
    far.holds_acks = true;
}

static void assert_has_pieces(const char *name, int pieces)
{
    g_autofree char *path = copy_path(name);

    g_assert_cmpfloat_with_epsilon((double)file_size(path) / PIECE, pieces, 2.5);
}

static void test_priorities(void)
{
    connect_slowly();
    fetch_for(1, TRAFFIC_SAVES, 10, "old", 40 * PIECE);
    fetch_for(1, TRAFFIC_SAVES, 10, "second", 1);
    fetch_for(1, TRAFFIC_SAVES, 10, "raised", 1);
    fetch_for(1, TRAFFIC_SAVES, 20, "new", 20 * PIECE);
    fetch_for(1, TRAFFIC_SAVES, 15, "raised", 1);
    run_slow_link_until("second");
    assert_fetched("new;raised;old;second;");
}

static void test_logs_take_turns(void)
{
    connect_slowly();
    fetch_for(1, TRAFFIC_LOGS, 0, "flood", 40 * PIECE);
    fetch_for(1, TRAFFIC_LOGS, 0, "quiet", 1);
    run_slow_link_until("quiet");
    assert_fetched("quiet;");
}

static void test_jobs_and_kinds_share_the_link(void)
{
    connect_slowly();
    fetch_for(1, TRAFFIC_SAVES, 0, "save", 40 * PIECE);
    fetch_for(1, TRAFFIC_LOGS, 0, "log", 40 * PIECE);
    fetch_for(2, TRAFFIC_FILES, 0, "input", 20 * PIECE);
    run_slow_link_until("input");
    assert_has_pieces("save", 10);
    assert_has_pieces("log", 10);

    int64_t before = near.payload_bytes;
    fetch_for(1, TRAFFIC_JOURNAL, 0, "journal", 6);
    run_slow_link_until("journal");
    g_assert_cmpint(near.payload_bytes - before, <=, 2 * PIECE + 6);
}

static void test_flight_is_bounded_over_all_jobs(void)
{
    connect_slowly();
    write_source("data", 40 * PIECE);
    for (int job = 1; job <= 300; job++) {
        g_autofree char *name = g_strdup_printf("%d", job), *path = in_folder(name);

        g_assert_cmpint(symlink("data", path), ==, 0);
        fetch_for(job, TRAFFIC_FILES, 0, name, 40 * PIECE);
    }
    settle();
    g_assert_cmpint(near.payload_bytes, <=, 2 * PIECE);
    /* What waits in the sender's memory is a small part of 300 full windows. */
    g_assert_cmpint(far.lookups, <, 600);
    fetch_for(301, TRAFFIC_FILES, 0, "small", 6);
    run_slow_link_until("small");
    g_assert_cmpint(near.payload_bytes, <=, 4 * PIECE);
}

static int64_t pieces_in_flight(void)
{
    settle();
    return (near.payload_bytes - json_integer_value(json_object_get(g_queue_peek_head(&far.acks), "sent_bytes"))) /
           PIECE;
}

static void test_window_follows_the_delay(void)
{
    const int64_t clock_ms = -5000000;

    connect_slowly();
    fetch_for(1, TRAFFIC_FILES, 0, "a", 160 * PIECE);
    while (pieces_in_flight() < 12)
        g_assert_true(pass_ack(clock_ms));
    while (pieces_in_flight() > 0)
        g_assert_true(pass_ack(clock_ms + 500));
    g_assert_cmpstr(fetched->str, ==, "");
}

static void test_cancel_drops_what_is_queued(void)
{
    connect_slowly();
    fetch_for(1, TRAFFIC_FILES, 0, "a", 40 * PIECE);
    settle();
    transfers_cancel_file(near.transfers, "a");
    while (pass_ack(0))
        continue;
    g_assert_cmpint(near.payload_bytes, ==, PIECE);
}

static void test_small_files_are_pipelined(void)
{
    connect_afresh();
    worker_run(hung, wait_for_thaw, NULL, NULL);
    for (int i = 0; i < TRANSFER_OPEN_REQUESTS; i++) {
        g_autofree char *name = g_strdup_printf("hung/%d", i);

        fetch_for(1, TRAFFIC_FILES, 0, name, 100);
    }
    settle();
    g_assert_cmpint(far.lookups, ==, TRANSFER_OPEN_REQUESTS / 2);
    g_async_queue_push(thaw, thaw);
    while (!strstr(fetched->str, "hung/511;"))
        g_main_context_iteration(NULL, true);
    g_assert_cmpint(near.payload_bytes, ==, 100 * TRANSFER_OPEN_REQUESTS);
}

/* It names no share, and acknowledges nothing. */
static void test_peer_of_the_first_release(void)
{
    connect_slowly();
    write_source("a", PIECE);
    for (int id = 1; id <= 5; id++)
        wire_send(near.wire, json_pack("{s:s, s:i, s:s, s:i, s:i}", "type", "read", "id", id, "name", "a", "offset", 0,
                                       "bytes", PIECE));
    settle();
    g_assert_cmpint(near.payload_bytes, ==, 5 * PIECE);
}

static void test_a_removed_copy_gets_no_hole(void)
{
    g_autofree char *path = copy_path("a");

    connect_slowly();
    fetch_for(1, TRAFFIC_FILES, 0, "a", 3 * PIECE);
    settle();
    g_assert_cmpint(truncate(path, 0), ==, 0);
    run_slow_link_until("was cut short");
    g_assert_cmpint(file_size(path), ==, 0);
}

static void test_cancel(void)
{
    g_autofree char *path = copy_path("a");

    connect_afresh();
    write_source("old/a", 40 * PIECE);
    write_source("new/b", 1);
    fetch("old/a", 40 * PIECE);
    fetch("new/b", 1);
    transfers_cancel(near.transfers, "old/");
    assert_fetched("new/b;");
    g_assert_cmpint(file_size(path), ==, -1);
}

static void test_names_stay_inside(void)
{
    connect_afresh();
    write_source("a/b", 1);
    fetch("a/../a/b", 1);
    fetch("../x", 1);
    fetch("/a/y", 1);
    assert_fetched("cannot fetch a/../a/b: it is not on offer;cannot fetch ../x: it is not on offer;"
                   "cannot fetch /a/y: it is not on offer;");
    g_assert_cmpint(far.lookups, ==, 0);
}

static void test_faults_of_the_source(void)
{
    connect_afresh();
    write_source("short", 5);
    fetch("secret", 1);
    fetch("missing", 1);
    fetch("short", 3 * PIECE);
    assert_fetched("cannot fetch secret: it is not on offer;"
                   "cannot fetch missing: No such file or directory;cannot fetch short: it has shrunk;");
}

static void test_more_than_was_asked_for(void)
{
    connect_afresh();
    worker_run(hung, wait_for_thaw, NULL, NULL);
    fetch("hung/a", 2);
    while (!far.lookups)
        g_main_context_iteration(NULL, true);
    wire_send_payload(far.wire, json_pack("{s:s, s:i}", "type", "piece", "id", 1), "abc", 3);
    assert_fetched("more of hung/a came than was asked for;");
    g_async_queue_push(thaw, thaw);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    reader = worker_new();
    writer = worker_new();
    hung = worker_new();
    thaw = g_async_queue_new();
    fetched = g_string_new(NULL);
    add_wire_test("/transfer/sizes", test_sizes);
    add_wire_test("/transfer/resumes-by-offset", test_resumes_by_offset);
    add_wire_test("/transfer/growing-file", test_growing_file);
    add_wire_test("/transfer/tail-of-a-file", test_tail_of_a_file);
    add_wire_test("/transfer/priorities", test_priorities);
    add_wire_test("/transfer/logs-take-turns", test_logs_take_turns);
    add_wire_test("/transfer/jobs-and-kinds-share-the-link", test_jobs_and_kinds_share_the_link);
    add_wire_test("/transfer/flight-is-bounded-over-all-jobs", test_flight_is_bounded_over_all_jobs);
    add_wire_test("/transfer/window-follows-the-delay", test_window_follows_the_delay);
    add_wire_test("/transfer/cancel-drops-what-is-queued", test_cancel_drops_what_is_queued);
    add_wire_test("/transfer/small-files-are-pipelined", test_small_files_are_pipelined);
    add_wire_test("/transfer/peer-of-the-first-release", test_peer_of_the_first_release);
    add_wire_test("/transfer/a-removed-copy-gets-no-hole", test_a_removed_copy_gets_no_hole);
    add_wire_test("/transfer/hung-receiver", test_hung_receiver);
    add_wire_test("/transfer/hung-sender", test_hung_sender);
    add_wire_test("/transfer/malformed-messages", test_malformed_messages);
    add_wire_test("/transfer/cancel", test_cancel);
    add_wire_test("/transfer/names-stay-inside", test_names_stay_inside);
    add_wire_test("/transfer/faults-of-the-source", test_faults_of_the_source);
    add_wire_test("/transfer/more-than-was-asked-for", test_more_than_was_asked_for);
    return g_test_run();
}
