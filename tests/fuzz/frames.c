/* Bytes from a peer, through the wire into the decoders and transfers, while one file is on offer and one is being
 * fetched. */
#include <sys/socket.h>

#include "syncset/base/files.h"
#include "syncset/protocol/messages.h"
#include "syncset/protocol/transfer.h"
#include "tests/fuzz/support/input.h"

enum {
    FETCHED_BYTES = 8,
    LONGEST_INPUT = 1 << 16, /* what a socket takes without a reader */
};

typedef struct {
    Transfers *transfers;
    const char *offered, *fetched;
    size_t bytes_left;
    bool closed, is_idle;
} Peer;

static Worker *worker;

static void on_frame(const Frame *frame, void *data)
{
    Peer *peer = data;
    g_auto(ToAgent) to_agent = {0};
    g_auto(ToController) to_controller = {0};
    g_auto(JournalEntry) entry = {0};

    g_assert_true(frame->payload_bytes < frame->bytes && frame->bytes <= peer->bytes_left);
    peer->bytes_left -= frame->bytes;
    to_agent_decode(frame->message, &to_agent, NULL);
    to_controller_decode(frame->message, &to_controller, NULL);
    journal_entry_decode(frame->message, &entry, NULL);
    transfers_take_frame(peer->transfers, frame, NULL);
}

static void on_closed(const GError *cause, void *peer)
{
    ((Peer *)peer)->closed = true;
}

static char *find_file(const char *name, Worker **reader, void *peer)
{
    *reader = worker;
    g_assert_true(*name != '/' && !g_str_has_prefix(name, "../") && !strstr(name, "/../"));
    return g_strdup(((Peer *)peer)->offered);
}

static void on_fetched(const char *name, const GError *error, void *peer)
{
    g_assert_true(error || file_size(((Peer *)peer)->fetched) == FETCHED_BYTES);
}

static bool do_nothing(void *peer, GError **error)
{
    return true;
}

static void on_idle(void *peer, const GError *error)
{
    ((Peer *)peer)->is_idle = true;
}

static void await_worker(Peer *peer)
{
    worker_run(worker, do_nothing, on_idle, peer);
    for (peer->is_idle = false; !peer->is_idle;)
        g_main_context_iteration(NULL, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static const WireHandlers handlers = {on_frame, on_closed};
    Peer peer = {NULL, input_file("offered", "content", 7), input_file("fetched", "", 0), MIN(bytes, LONGEST_INPUT)};
    int sockets[2];

    g_assert_true(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);

    g_auto(Fd) far = sockets[1];
    Wire *wire = wire_new(sockets[0], &handlers, &peer);
    peer.transfers = transfers_new(wire, find_file, &peer);
    worker = worker ?: worker_new();
    transfers_request(peer.transfers, &(FetchRequest){"name", peer.fetched, FETCHED_BYTES, .done = on_fetched,
                                                      .owner = &peer, .worker = worker});
    await_worker(&peer);
    g_assert_true(write_fully(far, data, peer.bytes_left, "the socket", NULL) && shutdown(far, SHUT_WR) == 0);
    while (!peer.closed)
        g_main_context_iteration(NULL, true);
    await_worker(&peer);
    g_assert_cmpint(file_size(peer.fetched), <=, FETCHED_BYTES);
    transfers_free(peer.transfers);
    wire_free(wire);
    return 0;
}
