/* The receiving half of transfer.h, which also hands the peer's requests to the sending half. */
#include "syncset/protocol/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "syncset/protocol/transfer_sender.h"

/* A flow's window limits the bytes that are asked for and not yet written, and so the memory that both sides need. */
enum {
    ALL_WINDOWS_BYTES = 8 << 20,
    MOST_WINDOW_BYTES = 2 << 20,
    LEAST_WINDOW_BYTES = 32 << 10,
    LEAST_PIECE_BYTES = 8 << 10, /* A smaller piece takes up this much of it. */
};

/* One job's downloads of one kind. */
typedef struct {
    int n_downloads;
    GSequence *waiting; /* These have bytes yet to ask for, and are in the order of by_priority. */
    int64_t open_bytes;
} Flow;

/* One job's downloads. */
typedef struct {
    int64_t job, id;
    int n_downloads;
    Flow flows[N_TRAFFIC_KINDS];
} Share;

/* Its tasks hold references to it. They read `request`'s strings and `is_stopped`, and set the latter and `held`. */
typedef struct {
    Transfers *transfers; /* It is NULL once the download has ended. */
    FetchRequest request;
    Share *share;
    DownloadId id;
    int64_t turn;
    int64_t held;                 /* This is the file's length at the start, or -1 if there was no file. */
    int64_t asked, come, written; /* These are offsets, and UNSET until `held` is known. */
    int64_t open_bytes;
    int unanswered;
    GSequenceIter *waiting; /* It may be NULL. */
    atomic_bool is_stopped; /* A write after a failed one would leave a hole. */
} Download;

typedef struct {
    Download *download;
    int64_t offset;
    size_t bytes;
    char data[];
} Piece;

struct Transfers {
    Wire *wire;
    TransferSender *sender;
    GHashTable *by_name, *by_id; /* Both have every download. */
    GHashTable *shares;          /* These are by job. */
    int n_flows;                 /* It counts those that have downloads. */
    int64_t last_id, last_turn;
};

Transfers *transfers_new(Wire *wire, FileFinder find, void *data)
{
    return NEW(Transfers, wire, transfer_sender_new(wire, find, data),
               .by_name = g_hash_table_new(g_str_hash, g_str_equal),
               .by_id = g_hash_table_new(g_int64_hash, g_int64_equal),
               .shares = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free));
}

static void send_message(const Transfers *transfers, const TransferMessage *message)
{
    wire_send(transfers->wire, transfer_message_encode(message));
}

static void download_clear(void *pointer)
{
    Download *download = pointer;

    g_free((char *)download->request.name);
    g_free((char *)download->request.path);
}

static void download_unref(Download *download)
{
    g_rc_box_release_full(download, download_clear);
}

static Flow *flow_of(const Download *download)
{
    return &download->share->flows[download->request.kind];
}

static int by_priority(const void *left, const void *right, void *unused)
{
    const Download *a = left, *b = right;

    if (a->request.priority != b->request.priority)
        return a->request.priority > b->request.priority ? -1 : 1;
    return (a->turn > b->turn) - (a->turn < b->turn);
}

/* Puts it in its place among those that wait, or takes it out. */
static void set_waiting(Download *download, bool is_waiting)
{
    g_clear_pointer(&download->waiting, g_sequence_remove);
    if (is_waiting)
        download->waiting = g_sequence_insert_sorted(flow_of(download)->waiting, download, by_priority, NULL);
}

static void count_open(Download *download, int64_t bytes)
{
    download->open_bytes += bytes;
    flow_of(download)->open_bytes += bytes;
}

static void fill_window(Transfers *transfers, Flow *flow)
{
    int64_t window_bytes = CLAMP(ALL_WINDOWS_BYTES / transfers->n_flows, LEAST_WINDOW_BYTES, MOST_WINDOW_BYTES);

    while (flow->open_bytes < window_bytes && !g_sequence_is_empty(flow->waiting)) {
        Download *download = g_sequence_get(g_sequence_get_begin_iter(flow->waiting));
        int64_t bytes = MIN(download->request.bytes - download->asked, MIN(window_bytes, WIRE_MAX_PAYLOAD_BYTES));
        ReadMessage read = {download->id, (char *)download->request.name, download->request.offset + download->asked,
                            bytes};

        send_message(transfers, &(TransferMessage){TRANSFER_READ, .read = read});
        count_open(download, MAX(bytes, LEAST_PIECE_BYTES));
        download->unanswered++;
        download->asked += bytes;
        if (download->request.kind == TRAFFIC_LOGS)
            download->turn = ++transfers->last_turn;
        set_waiting(download, download->asked < download->request.bytes);
    }
}

static void start_waiting(Download *download)
{
    set_waiting(download, true);
    fill_window(download->transfers, flow_of(download));
}

/*
 * Its part of the window is free at once, since a peer whose folder hangs may never answer. The caller gets the list's
 * reference.
 */
static void unlist(Download *download)
{
    Transfers *transfers = g_steal_pointer(&download->transfers);
    Flow *flow = flow_of(download);

    download->is_stopped = true;
    if (download->unanswered)
        send_message(transfers, &(TransferMessage){TRANSFER_CANCEL, .cancel = download->id});
    g_hash_table_remove(transfers->by_name, download->request.name);
    g_hash_table_remove(transfers->by_id, &download->id.id);
    set_waiting(download, false);
    count_open(download, -download->open_bytes);
    if (--flow->n_downloads > 0) {
        fill_window(transfers, flow);
    } else {
        transfers->n_flows--;
        g_sequence_free(flow->waiting);
    }
    if (--download->share->n_downloads == 0)
        g_hash_table_remove(transfers->shares, &download->share->job);
}

static void end_download(Download *download, const GError *error)
{
    unlist(download);
    download->request.done(download->request.name, error, download->request.owner);
    download_unref(download);
}

static bool measure(void *data, GError **error)
{
    Download *download = data;

    download->held = file_size(download->request.path);
    return true;
}

static void on_measured(void *data, const GError *error)
{
    Download *download = data;

    download->asked = download->come = download->written = MAX(download->held, 0);
    if (download->transfers && download->held >= download->request.bytes)
        end_download(download, NULL);
    else if (download->transfers)
        start_waiting(download);
    download_unref(download);
}

static Share *join_share(Transfers *transfers, const FetchRequest *request)
{
    int64_t job = request->job ?: -(intptr_t)request->worker;
    Share *share = g_hash_table_lookup(transfers->shares, &job);

    if (!share) {
        share = NEW(Share, job, transfers->last_id);
        g_hash_table_insert(transfers->shares, &share->job, share);
    }
    share->n_downloads++;
    if (share->flows[request->kind].n_downloads++ == 0) {
        transfers->n_flows++;
        share->flows[request->kind].waiting = g_sequence_new(NULL);
    }
    return share;
}

void transfers_request(Transfers *transfers, const FetchRequest *request)
{
    Download *download = g_hash_table_lookup(transfers->by_name, request->name);

    if (download) {
        download->request.bytes = MAX(download->request.bytes, request->bytes);
        download->request.priority = request->priority;
        if (download->asked != UNSET && download->asked < download->request.bytes)
            start_waiting(download);
        return;
    }

    int64_t id = ++transfers->last_id;
    Share *share = join_share(transfers, request);
    download = g_rc_box_new(Download);
    *download = (Download){transfers,      *request, share, {id, share->id, (int)request->kind}, ++transfers->last_turn,
                           .asked = UNSET, UNSET,    UNSET};
    download->request.name = g_strdup(request->name);
    download->request.path = g_strdup(request->path);
    g_hash_table_insert(transfers->by_name, (char *)download->request.name, download);
    g_hash_table_insert(transfers->by_id, &download->id.id, download);
    worker_run(request->worker, measure, on_measured, g_rc_box_acquire(download));
}

static bool write_at(const char *path, const Piece *piece, GError **error)
{
    /* A file that was removed or emptied meanwhile must not come back with a hole. */
    int flags = O_WRONLY | O_CLOEXEC | (piece->offset == 0 ? O_CREAT : 0);
    g_auto(Fd) fd = open(path, flags, 0666);

    if (fd < 0 && errno == ENOENT && piece->offset == 0) {
        g_autofree char *folder = g_path_get_dirname(path);

        if (!make_folder(folder, error))
            return false;
        fd = open(path, flags, 0666);
    }

    off_t end = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    if (end >= 0 && end < piece->offset)
        return fail(error, SPIN_ERROR_SYSTEM, "%s was cut short while it was being fetched", path);
    if (end < 0 || (end > piece->offset && lseek(fd, piece->offset, SEEK_SET) < 0))
        return fail_errno(error, "cannot write %s", path);
    return write_fully(fd, piece->data, piece->bytes, path, error);
}

static bool write_piece(void *data, GError **error)
{
    const Piece *piece = data;

    if (piece->download->is_stopped || write_at(piece->download->request.path, piece, error))
        return true;
    piece->download->is_stopped = true;
    return false;
}

static void on_written(void *data, const GError *error)
{
    g_autofree Piece *piece = data;
    Download *download = piece->download;

    download->written += (int64_t)piece->bytes;
    if (download->transfers && (error || download->written == download->request.bytes)) {
        end_download(download, error);
    } else if (download->transfers) {
        count_open(download, -MAX((int64_t)piece->bytes, LEAST_PIECE_BYTES));
        fill_window(download->transfers, flow_of(download));
    }
    download_unref(download);
}

static void take_piece(Transfers *transfers, const PieceMessage *message, const Frame *frame)
{
    Download *download = g_hash_table_lookup(transfers->by_id, &message->id);
    g_autoptr(GError) error = NULL;

    if (message->sent_bytes > 0 && message->sent_us >= 0)
        send_message(transfers, &(TransferMessage){TRANSFER_ACK, .ack = {message->sent_bytes,
                                                                         g_get_monotonic_time() - message->sent_us}});
    if (!download)
        return;
    if (message->error) {
        bool is_gone = g_str_equal(message->error, PIECE_MISSING) || g_str_equal(message->error, PIECE_SHRUNK);

        fail(&error, is_gone ? SPIN_ERROR_DAMAGED : SPIN_ERROR_SYSTEM, "cannot fetch %s: %s", download->request.name,
             message->error);
    } else if (download->unanswered == 0 || download->come + (int64_t)frame->payload_bytes > download->asked) {
        fail(&error, SPIN_ERROR_SYSTEM, "more of %s came than was asked for", download->request.name);
    }
    if (error) {
        end_download(download, error);
        return;
    }

    Piece *piece = g_malloc(sizeof *piece + frame->payload_bytes);
    *piece = (Piece){g_rc_box_acquire(download), download->come, frame->payload_bytes};
    memcpy(piece->data, frame->payload, piece->bytes);
    download->unanswered--;
    download->come += (int64_t)piece->bytes;
    worker_run(download->request.worker, write_piece, on_written, piece);
}

static void cancel(void *download)
{
    unlist(download);
    download_unref(download);
}

void transfers_cancel_file(Transfers *transfers, const char *name)
{
    Download *download = g_hash_table_lookup(transfers->by_name, name);

    if (download)
        cancel(download);
}

void transfers_cancel(Transfers *transfers, const char *prefix)
{
    g_autoptr(GList) all = g_hash_table_get_values(transfers->by_name);
    GList *chosen = NULL;

    /* All stop waiting first, or each would be asked for in the room that the last one left. */
    for (const GList *item = all; item; item = item->next) {
        if (g_str_has_prefix(((Download *)item->data)->request.name, prefix)) {
            set_waiting(item->data, false);
            chosen = g_list_prepend(chosen, item->data);
        }
    }
    g_list_free_full(chosen, cancel);
}

bool transfers_take_frame(Transfers *transfers, const Frame *frame, GError **error)
{
    g_auto(TransferMessage) message = {0};

    if (!transfer_message_decode(frame->message, &message, error))
        return false;
    switch (message.type) {
    case TRANSFER_READ:
        transfer_sender_take_read(transfers->sender, &message.read);
        break;
    case TRANSFER_PIECE:
        take_piece(transfers, &message.piece, frame);
        break;
    case TRANSFER_ACK:
        transfer_sender_take_ack(transfers->sender, &message.ack);
        break;
    case TRANSFER_CANCEL:
        transfer_sender_take_cancel(transfers->sender, &message.cancel);
        break;
    case TRANSFER_OTHER:
        break;
    }
    return true;
}

void transfers_free(Transfers *transfers)
{
    transfers_cancel(transfers, "");
    transfer_sender_free(transfers->sender);
    g_hash_table_unref(transfers->shares);
    g_hash_table_unref(transfers->by_id);
    g_hash_table_unref(transfers->by_name);
    g_free(transfers);
}
