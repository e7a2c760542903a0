/* The wire and transfers, between two ends of a socket pair. */
#include <sys/socket.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "syncset/protocol/transfer.h"
#include "tests/unit/syncset/support/checkpoint_sample.h"
#include "tests/unit/test_folder.h"

#define PING "\0\0\0\x0f\0\0\0\x03{\"type\":\"ping\"}abc"

enum {
    PIECE = WIRE_MAX_PAYLOAD_BYTES
};

typedef struct {
    Wire *wire;
    Transfers *transfers;
    GString *heard; /* the first letter of each message's type */
    int64_t payload_bytes;
    int lookups;
    bool closed;
    bool holds_acks; /* The link seems to stand still. */
    GQueue acks;
    GError *fault;
} End;

static End near, far;
static Worker *reader, *writer, *hung; /* Files in the folder "hung" are read by the last. */
static GAsyncQueue *thaw;
static GString *fetched; /* each fetch's name or error, as it ends */

static char *in_folder(const char *name)
{
    return g_build_filename(test_folder(), name, NULL);
}

static void on_frame(const Frame *frame, void *data)
{
    End *end = data;

    g_string_append_c(end->heard, *json_get_string(frame->message, "type"));
    end->payload_bytes += (int64_t)frame->payload_bytes;
    if (end->holds_acks && g_str_equal(json_get_string(frame->message, "type"), "ack"))
        g_queue_push_tail(&end->acks, json_incref(frame->message));
    else
        transfers_take_frame(end->transfers, frame, end->fault ? NULL : &end->fault);
}

static void on_closed(const GError *cause, void *end)
{
    ((End *)end)->closed = true;
}

static char *find_file(const char *name, Worker **worker, void *end)
{
    *worker = g_str_has_prefix(name, "hung/") ? hung : reader;
    ((End *)end)->lookups++;
    return g_str_equal(name, "secret") ? NULL : in_folder(name);
}

static void close_end(End *end)
{
    g_clear_pointer(&end->transfers, transfers_free);
    g_clear_pointer(&end->wire, wire_free);
    g_clear_error(&end->fault);
    g_queue_clear_full(&end->acks, (GDestroyNotify)json_decref);
}

static void open_end(End *end, int fd)
{
    static const WireHandlers handlers = {on_frame, on_closed};

    close_end(end);
    *end = (End){wire_new(fd, &handlers, end), .heard = g_string_truncate(end->heard ?: g_string_new(NULL), 0)};
    end->transfers = transfers_new(end->wire, find_file, end);
}

/* Returns the far socket. */
static int open_near(void)
{
    int sockets[2];

    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), ==, 0);
    open_end(&near, sockets[0]);
    fetched = g_string_truncate(fetched ?: g_string_new(NULL), 0);
    return sockets[1];
}

static void connect_ends(void)
{
    open_end(&far, open_near());
}

static void run_until_quiet(void)
{
    while (g_main_context_iteration(NULL, false))
        continue;
}

static void test_partial_frames(void)
{
    g_auto(Fd) peer = open_near();

    for (size_t i = 0; i < sizeof PING - 1; i++) {
        g_assert_cmpstr(near.heard->str, ==, "");
        g_assert_true(write_fully(peer, &PING[i], 1, "the socket", NULL));
        run_until_quiet();
        g_assert_true(wire_take_sign_of_life(near.wire));
    }
    g_assert_false(wire_take_sign_of_life(near.wire));
    g_assert_true(write_fully(peer, PING PING PING, 3 * (sizeof PING - 1) - 1, "the socket", NULL));
    g_assert_true(wire_take_sign_of_life(near.wire));
    fd_close(&peer);
    run_until_quiet();
    g_assert_cmpstr(near.heard->str, ==, "ppp");
    g_assert_cmpint(near.payload_bytes, ==, 9);
    g_assert_true(near.closed);
}

static void test_limits(void)
{
    static const guint32 lengths[][2] = {{WIRE_MAX_MESSAGE_BYTES + 1, 0}, {2, PIECE + 1}, {G_MAXUINT32, G_MAXUINT32}};
    guint32 largest[] = {GUINT32_TO_BE(WIRE_MAX_MESSAGE_BYTES), GUINT32_TO_BE(PIECE)};
    g_autoptr(GError) error = NULL;
    Frame frame;

    g_assert_true(frame_parse(largest, sizeof largest, &frame, NULL));
    g_assert_null(frame.message);
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        guint32 header[] = {GUINT32_TO_BE(lengths[i][0]), GUINT32_TO_BE(lengths[i][1])};

        g_assert_false(frame_parse(header, sizeof header, &frame, &error));
        assert_error_says(error, SPIN_ERROR_DAMAGED, "over the limit");
    }
}

static void test_nonsense_closes(void)
{
    static const char nonsense[] = PING "\0\0\0\x02\0\0\0\0{}" PING;
    g_auto(Fd) peer = open_near();

    g_assert_true(write_fully(peer, nonsense, sizeof nonsense - 1, "the socket", NULL));
    run_until_quiet();
    g_assert_cmpstr(near.heard->str, ==, "p");
    g_assert_true(near.closed);
}

static void test_control_overtakes_bulk(void)
{
    g_autofree char *payload = g_malloc0(PIECE);

    connect_ends();
    for (int i = 0; i < 200; i++)
        wire_send_payload(near.wire, json_pack("{s:s}", "type", "bulk"), payload, PIECE);
    g_assert_false(wire_is_backed_up(near.wire));
    wire_send(near.wire, json_pack("{s:s}", "type", "control"));
    g_assert_true(wire_is_backed_up(near.wire));
    run_until_quiet();
    g_assert_cmpuint(far.heard->len, ==, 201);
    /* It waits only for what the kernel had taken. */
    g_assert_cmpuint(strcspn(far.heard->str, "c"), <, 100);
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

        connect_ends();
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

    connect_ends();
    write_source("a", bytes);
    fetch("a", bytes);
    while (file_size(path) < 3 * PIECE)
        g_main_context_iteration(NULL, true);

    int64_t held = file_size(path);
    connect_ends();
    fetch("a", bytes);
    assert_fetched("a;");
    g_assert_cmpint(near.payload_bytes, >, 0);
    g_assert_cmpint(near.payload_bytes, <=, bytes - held);
    assert_copied("a");
}

static void test_growing_file(void)
{
    connect_ends();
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
    connect_ends();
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
    connect_ends();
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

    connect_ends();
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
    connect_ends();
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
    connect_ends();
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

    connect_ends();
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
    connect_ends();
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
    connect_ends();
    write_source("short", 5);
    fetch("secret", 1);
    fetch("missing", 1);
    fetch("short", 3 * PIECE);
    assert_fetched("cannot fetch secret: it is not on offer;"
                   "cannot fetch missing: No such file or directory;cannot fetch short: it has shrunk;");
}

static void test_more_than_was_asked_for(void)
{
    connect_ends();
    worker_run(hung, wait_for_thaw, NULL, NULL);
    fetch("hung/a", 2);
    while (!far.lookups)
        g_main_context_iteration(NULL, true);
    wire_send_payload(far.wire, json_pack("{s:s, s:i}", "type", "piece", "id", 1), "abc", 3);
    assert_fetched("more of hung/a came than was asked for;");
    g_async_queue_push(thaw, thaw);
}

static void run_test(const void *test)
{
    ((GTestFunc)test)();
    close_end(&near);
    close_end(&far);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    reader = worker_new();
    writer = worker_new();
    hung = worker_new();
    thaw = g_async_queue_new();
    g_test_add_data_func("/wire/partial-frames", test_partial_frames, run_test);
    g_test_add_data_func("/wire/limits", test_limits, run_test);
    g_test_add_data_func("/wire/nonsense-closes", test_nonsense_closes, run_test);
    g_test_add_data_func("/wire/control-overtakes-bulk", test_control_overtakes_bulk, run_test);
    g_test_add_data_func("/wire/sizes", test_sizes, run_test);
    g_test_add_data_func("/wire/resumes-by-offset", test_resumes_by_offset, run_test);
    g_test_add_data_func("/wire/growing-file", test_growing_file, run_test);
    g_test_add_data_func("/wire/tail-of-a-file", test_tail_of_a_file, run_test);
    g_test_add_data_func("/wire/priorities", test_priorities, run_test);
    g_test_add_data_func("/wire/logs-take-turns", test_logs_take_turns, run_test);
    g_test_add_data_func("/wire/jobs-and-kinds-share-the-link", test_jobs_and_kinds_share_the_link, run_test);
    g_test_add_data_func("/wire/flight-is-bounded-over-all-jobs", test_flight_is_bounded_over_all_jobs, run_test);
    g_test_add_data_func("/wire/window-follows-the-delay", test_window_follows_the_delay, run_test);
    g_test_add_data_func("/wire/cancel-drops-what-is-queued", test_cancel_drops_what_is_queued, run_test);
    g_test_add_data_func("/wire/small-files-are-pipelined", test_small_files_are_pipelined, run_test);
    g_test_add_data_func("/wire/peer-of-the-first-release", test_peer_of_the_first_release, run_test);
    g_test_add_data_func("/wire/a-removed-copy-gets-no-hole", test_a_removed_copy_gets_no_hole, run_test);
    g_test_add_data_func("/wire/hung-receiver", test_hung_receiver, run_test);
    g_test_add_data_func("/wire/hung-sender", test_hung_sender, run_test);
    g_test_add_data_func("/wire/malformed-messages", test_malformed_messages, run_test);
    g_test_add_data_func("/wire/cancel", test_cancel, run_test);
    g_test_add_data_func("/wire/names-stay-inside", test_names_stay_inside, run_test);
    g_test_add_data_func("/wire/faults-of-the-source", test_faults_of_the_source, run_test);
    g_test_add_data_func("/wire/more-than-was-asked-for", test_more_than_was_asked_for, run_test);
    return g_test_run();
}
