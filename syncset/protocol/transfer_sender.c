#include "syncset/protocol/transfer_sender.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "syncset/base/files.h"

enum {
    FRAME_OVERHEAD_BYTES = 64,
    ACK_BYTES = 32 << 10, /* Less than this is not worth an acknowledgement, and counts as an empty link. */
    ACKS_PER_WINDOW = 4,
    LEAST_WINDOW_BYTES = WIRE_MAX_PAYLOAD_BYTES,
    MOST_WINDOW_BYTES = 8 << 20,
    TARGET_DELAY_US = 100000,
};

typedef struct Share Share;

typedef struct {
    Share *share;
    GQueue pieces;  /* These are in the order in which they were asked for, whichever workers read them. */
    int64_t finish; /* It is the virtual time at which its next piece is due, or 0 while none is ready. */
} Flow;

struct Share {
    TransferSender *sender;
    int64_t id;
    Flow flows[N_TRAFFIC_KINDS];
};

typedef struct {
    Flow *flow; /* It is NULL once nobody wants the piece. */
    int64_t id, offset, bytes;
    char *path;
    const char *fault;
    bool is_ready;
    char data[];
} Piece;

struct TransferSender {
    Wire *wire;
    FileFinder find;
    void *data;
    GHashTable *shares; /* These are by id, and have pieces. */
    GQueue ready;       /* These Flows are by `finish`. */
    int64_t virtual_time;

    bool peer_acknowledges;
    int64_t window_bytes;
    /* These are totals of bytes: so far, and up to the last piece that wanted an ack, had it, or went alone. */
    int64_t sent, marked, acknowledged, alone;
    int64_t base_delay_us;
};

static void piece_free(Piece *piece)
{
    g_free(piece->path);
    g_free(piece);
}

/* One that is still being read is freed afterwards. */
static void drop_piece(void *pointer)
{
    Piece *piece = pointer;

    piece->flow = NULL;
    if (piece->is_ready)
        piece_free(piece);
}

static void share_free(void *pointer)
{
    g_autofree Share *share = pointer;

    for (int kind = 0; kind < N_TRAFFIC_KINDS; kind++)
        g_queue_clear_full(&share->flows[kind].pieces, drop_piece);
}

TransferSender *transfer_sender_new(Wire *wire, FileFinder find, void *data)
{
    return NEW(TransferSender, wire, find, data, g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, share_free),
               .window_bytes = LEAST_WINDOW_BYTES);
}

void transfer_sender_free(TransferSender *sender)
{
    g_hash_table_unref(sender->shares);
    g_queue_clear(&sender->ready);
    g_free(sender);
}

static int by_finish(const void *queued, const void *new, void *unused)
{
    return ((const Flow *)queued)->finish <= ((const Flow *)new)->finish ? -1 : 1;
}

/* Call it when a flow's pieces have changed. It may free the flow. */
static void schedule(Flow *flow)
{
    TransferSender *sender = flow->share->sender;
    const Piece *next = g_queue_peek_head(&flow->pieces);
    int n_flows = 0;

    for (int kind = 0; kind < N_TRAFFIC_KINDS; kind++)
        n_flows += flow->share->flows[kind].pieces.length > 0;
    if (n_flows == 0) {
        g_hash_table_remove(sender->shares, &flow->share->id);
    } else if (next && next->is_ready && !flow->finish) {
        flow->finish = sender->virtual_time + (next->bytes + FRAME_OVERHEAD_BYTES) * n_flows;
        g_queue_insert_sorted(&sender->ready, flow, by_finish, NULL);
    }
}

static void send_piece(TransferSender *sender, const Piece *piece)
{
    TransferMessage message = {TRANSFER_PIECE, .piece = {piece->id, (char *)piece->fault}};
    int64_t bytes = piece->fault ? 0 : piece->bytes;
    bool is_alone = sender->sent - sender->acknowledged < ACK_BYTES;

    if (sender->peer_acknowledges)
        sender->sent += bytes + FRAME_OVERHEAD_BYTES;
    if (sender->sent - sender->marked >= MAX(ACK_BYTES, sender->window_bytes / ACKS_PER_WINDOW)) {
        message.piece.sent_bytes = sender->marked = sender->sent;
        message.piece.sent_us = g_get_monotonic_time();
        if (is_alone)
            sender->alone = sender->sent;
    }
    wire_send_payload(sender->wire, transfer_message_encode(&message), piece->data, bytes);
}

/* A window that has shrunk may be full of pieces that asked for no ack. */
static bool has_room(const TransferSender *sender)
{
    return sender->sent - sender->acknowledged < sender->window_bytes || sender->marked == sender->acknowledged;
}

static void send_what_fits(TransferSender *sender)
{
    while (sender->ready.length && has_room(sender)) {
        Flow *flow = g_queue_pop_head(&sender->ready);
        Piece *piece = g_queue_pop_head(&flow->pieces);

        sender->virtual_time = flow->finish;
        flow->finish = 0;
        send_piece(sender, piece);
        piece_free(piece);
        schedule(flow);
    }
}

void transfer_sender_take_ack(TransferSender *sender, const AckMessage *ack)
{
    if (ack->sent_bytes <= sender->acknowledged || ack->sent_bytes > sender->marked)
        return;

    int64_t bytes = ack->sent_bytes - sender->acknowledged;
    sender->acknowledged = ack->sent_bytes;
    /* Measuring anew on an empty link follows clocks that drift, and queues that other programs fill. */
    if (ack->sent_bytes == sender->alone || ack->delay_us < sender->base_delay_us)
        sender->base_delay_us = ack->delay_us;
    if ((uint64_t)ack->delay_us - (uint64_t)sender->base_delay_us > TARGET_DELAY_US)
        sender->window_bytes = MAX(sender->window_bytes - bytes / 2, LEAST_WINDOW_BYTES);
    else if (sender->ready.length)
        sender->window_bytes = MIN(sender->window_bytes + bytes, MOST_WINDOW_BYTES);
    send_what_fits(sender);
}

static bool read_piece(void *data, GError **error)
{
    Piece *piece = data;
    g_auto(Fd) fd = open(piece->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t got = fd < 0 ? -1 : pread(fd, piece->data, piece->bytes, piece->offset);

    if (got < 0)
        piece->fault = errno == ENOENT ? PIECE_MISSING : g_strerror(errno);
    else
        piece->fault = got < piece->bytes ? PIECE_SHRUNK : NULL;
    return true;
}

static void on_read(void *data, const GError *error)
{
    Piece *piece = data;

    if (!piece->flow) {
        piece_free(piece);
        return;
    }

    TransferSender *sender = piece->flow->share->sender;
    piece->is_ready = true;
    schedule(piece->flow);
    send_what_fits(sender);
}

static Flow *flow_of(TransferSender *sender, const DownloadId *download)
{
    int64_t id = download->share ?: download->id;
    Share *share = g_hash_table_lookup(sender->shares, &id);

    if (!share) {
        share = NEW(Share, sender, id);
        g_hash_table_insert(sender->shares, &share->id, share);
    }
    share->flows[download->kind].share = share;
    return &share->flows[download->kind];
}

void transfer_sender_take_read(TransferSender *sender, const ReadMessage *read)
{
    Worker *worker = NULL;
    char *path = path_stays_inside(read->name) ? sender->find(read->name, &worker, sender->data) : NULL;
    Piece *piece = g_malloc(sizeof *piece + read->bytes);

    sender->peer_acknowledges |= read->download.share != 0;
    *piece = (Piece){
        flow_of(sender, &read->download), read->download.id, read->offset, read->bytes, path, "it is not on offer"};
    g_queue_push_tail(&piece->flow->pieces, piece);
    if (path)
        worker_run(worker, read_piece, on_read, piece);
    else
        on_read(piece, NULL);
}

void transfer_sender_take_cancel(TransferSender *sender, const DownloadId *download)
{
    Flow *flow = flow_of(sender, download);

    for (GList *item = flow->pieces.head, *next; item; item = next) {
        next = item->next;
        if (((Piece *)item->data)->id == download->id) {
            drop_piece(item->data);
            g_queue_delete_link(&flow->pieces, item);
        }
    }
    g_queue_remove(&sender->ready, flow);
    flow->finish = 0;
    schedule(flow);
    send_what_fits(sender);
}
