#include "syncset/protocol/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "syncset/protocol/message_union.h"

enum {
    WINDOW_PIECES = 16
};

typedef struct {
    int64_t id;
    char *name;
    int64_t offset, bytes;
} ReadMessage;

/* It has no offset, since the reads of one id are answered in order. */
typedef struct {
    int64_t id;
    char *error;
} PieceMessage;

typedef struct {
    enum {
        TRANSFER_OTHER,
        TRANSFER_READ,
        TRANSFER_PIECE,
    } type;
    union {
        char body;
        ReadMessage read;
        PieceMessage piece;
    };
} TransferMessage;
DECLARE_UNION(TransferMessage, transfer_message)

static bool check_read(const void *value, GError **error)
{
    const ReadMessage *read = value;

    return (read->offset >= 0 && read->bytes >= 0 && read->bytes <= WIRE_MAX_PAYLOAD_BYTES) ||
           fail(error, SPIN_ERROR_INPUT, "offset or bytes is out of range");
}

/* clang-format off */
static CODEC(read_codec, ReadMessage, MEMBERS(
    REQUIRED(ReadMessage, id),
    REQUIRED(ReadMessage, name),
    REQUIRED(ReadMessage, offset),
    REQUIRED(ReadMessage, bytes)), .check = check_read);

static CODEC(piece_codec, PieceMessage, MEMBERS(
    REQUIRED(PieceMessage, id),
    OPTIONAL(PieceMessage, error)));

UNION(transfer_message,
    [TRANSFER_READ] = {"read", &read_codec},
    [TRANSFER_PIECE] = {"piece", &piece_codec});
/* clang-format on */

/* The downloads of one worker. */
typedef struct {
    int n_downloads;
    GQueue waiting;  /* These have bytes yet to ask for. */
    int open_pieces; /* These are asked for and not yet written. */
} Window;

/* Its tasks hold references to it. They read `request`'s strings and `is_stopped`, and set the latter and `held`. */
typedef struct {
    Transfers *transfers; /* It is NULL once the download has ended. */
    FetchRequest request;
    Window *window;
    int64_t id;
    int64_t held;                 /* This is the file's length at the start, or -1 if there was no file. */
    int64_t asked, come, written; /* These are offsets, and UNSET until `held` is known. */
    int open_pieces;
    bool is_waiting;
    atomic_bool is_stopped; /* A write after a failed one would leave a hole. */
} Download;

typedef struct {
    Download *download;
    int64_t offset;
    size_t bytes;
    char data[];
} IncomingPiece;

typedef struct {
    Transfers *transfers; /* It is NULL once they are freed. */
    int64_t id, offset, bytes;
    char *path;
    const char *fault;
    bool is_ready;
    char data[];
} OutgoingPiece;

struct Transfers {
    Wire *wire;
    FileFinder find;
    void *data;
    GHashTable *by_name, *by_id; /* Both have every download. */
    GHashTable *windows;         /* These are by worker. */
    int64_t last_id;
    GQueue outgoing;
};

Transfers *transfers_new(Wire *wire, FileFinder find, void *data)
{
    Transfers transfers = {wire,
                           find,
                           data,
                           .by_name = g_hash_table_new(g_str_hash, g_str_equal),
                           .by_id = g_hash_table_new(g_int64_hash, g_int64_equal),
                           .windows = g_hash_table_new_full(NULL, NULL, NULL, g_free)};

    return g_memdup2(&transfers, sizeof transfers);
}

/* Receiving. */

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

static void fill_window(Window *window)
{
    while (window->open_pieces < WINDOW_PIECES && window->waiting.length) {
        Download *download = g_queue_peek_head(&window->waiting);
        ReadMessage read = {download->id, (char *)download->request.name, download->asked,
                            MIN(download->request.bytes - download->asked, WIRE_MAX_PAYLOAD_BYTES)};

        wire_send(download->transfers->wire, transfer_message_encode(&(TransferMessage){TRANSFER_READ, .read = read}));
        window->open_pieces++;
        download->open_pieces++;
        download->asked += read.bytes;
        download->is_waiting = download->asked < download->request.bytes;
        if (!download->is_waiting)
            g_queue_pop_head(&window->waiting);
    }
}

static void start_waiting(Download *download)
{
    if (!download->is_waiting)
        (download->request.urgent ? g_queue_push_head : g_queue_push_tail)(&download->window->waiting, download);
    download->is_waiting = true;
    fill_window(download->window);
}

/* Its part of the window is free at once, since a peer whose folder hangs may never answer. */
static void unlist(Download *download)
{
    Transfers *transfers = g_steal_pointer(&download->transfers);
    Window *window = download->window;

    download->is_stopped = true;
    g_hash_table_remove(transfers->by_name, download->request.name);
    g_hash_table_remove(transfers->by_id, &download->id);
    if (download->is_waiting)
        g_queue_remove(&window->waiting, download);
    window->open_pieces -= download->open_pieces;
    if (--window->n_downloads == 0)
        g_hash_table_remove(transfers->windows, download->request.worker);
}

static void end_download(Download *download, const GError *error)
{
    Window *shared = download->window->n_downloads > 1 ? download->window : NULL;

    unlist(download);
    if (shared)
        fill_window(shared);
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

void transfers_request(Transfers *transfers, const FetchRequest *request)
{
    Download *download = g_hash_table_lookup(transfers->by_name, request->name);

    if (download) {
        download->request.bytes = MAX(download->request.bytes, request->bytes);
        if (download->asked != UNSET && download->asked < download->request.bytes)
            start_waiting(download);
        return;
    }

    Window *window = g_hash_table_lookup(transfers->windows, request->worker);
    if (!window)
        g_hash_table_insert(transfers->windows, request->worker, window = g_new0(Window, 1));
    window->n_downloads++;
    download = g_rc_box_new(Download);
    *download = (Download){transfers, *request, window, ++transfers->last_id, .asked = UNSET, UNSET, UNSET};
    download->request.name = g_strdup(request->name);
    download->request.path = g_strdup(request->path);
    g_hash_table_insert(transfers->by_name, (char *)download->request.name, download);
    g_hash_table_insert(transfers->by_id, &download->id, download);
    worker_run(request->worker, measure, on_measured, g_rc_box_acquire(download));
}

static bool write_at(const char *path, const IncomingPiece *piece, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);

    if (piece->offset == 0 && !make_folder(folder, error))
        return false;

    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || lseek(fd, piece->offset, SEEK_SET) < 0)
        return fail_errno(error, "cannot write %s", path);
    return write_fully(fd, piece->data, piece->bytes, path, error);
}

static bool write_piece(void *data, GError **error)
{
    const IncomingPiece *piece = data;

    if (piece->download->is_stopped || write_at(piece->download->request.path, piece, error))
        return true;
    piece->download->is_stopped = true;
    return false;
}

static void on_written(void *data, const GError *error)
{
    g_autofree IncomingPiece *piece = data;
    Download *download = piece->download;

    download->written += (int64_t)piece->bytes;
    if (download->transfers && (error || download->written == download->request.bytes)) {
        end_download(download, error);
    } else if (download->transfers) {
        download->open_pieces--;
        download->window->open_pieces--;
        fill_window(download->window);
    }
    download_unref(download);
}

static void take_piece(Transfers *transfers, const PieceMessage *message, const Frame *frame)
{
    Download *download = g_hash_table_lookup(transfers->by_id, &message->id);
    g_autoptr(GError) error = NULL;

    if (!download)
        return;
    if (message->error)
        fail(&error, SPIN_ERROR_SYSTEM, "cannot fetch %s: %s", download->request.name, message->error);
    else if (download->open_pieces == 0 || download->come + (int64_t)frame->payload_bytes > download->asked)
        fail(&error, SPIN_ERROR_DAMAGED, "more of %s came than was asked for", download->request.name);
    if (error) {
        end_download(download, error);
        return;
    }

    IncomingPiece *piece = g_malloc(sizeof *piece + frame->payload_bytes);
    *piece = (IncomingPiece){g_rc_box_acquire(download), download->come, frame->payload_bytes};
    memcpy(piece->data, frame->payload, piece->bytes);
    download->come += (int64_t)piece->bytes;
    worker_run(download->request.worker, write_piece, on_written, piece);
}

void transfers_cancel(Transfers *transfers, const char *prefix)
{
    g_autoptr(GList) downloads = g_hash_table_get_values(transfers->by_name);

    for (const GList *item = downloads; item; item = item->next) {
        if (g_str_has_prefix(((Download *)item->data)->request.name, prefix)) {
            unlist(item->data);
            download_unref(item->data);
        }
    }

    g_autoptr(GList) windows = g_hash_table_get_values(transfers->windows);
    for (const GList *item = windows; item; item = item->next)
        fill_window(item->data);
}

/* Sending. */

static void outgoing_piece_free(OutgoingPiece *piece)
{
    g_free(piece->path);
    g_free(piece);
}

static bool read_piece(void *data, GError **error)
{
    OutgoingPiece *piece = data;
    g_auto(Fd) fd = open(piece->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t got = fd < 0 ? -1 : pread(fd, piece->data, piece->bytes, piece->offset);

    piece->fault = got < 0 ? g_strerror(errno) : got < piece->bytes ? "it has shrunk" : NULL;
    return true;
}

/* Sends the pieces of one id that are ready, in the order in which they were asked for, whichever workers read them. */
static void send_ready_pieces(Transfers *transfers, int64_t id)
{
    for (GList *item = transfers->outgoing.head, *next; item; item = next) {
        OutgoingPiece *piece = item->data;
        TransferMessage message = {TRANSFER_PIECE, .piece = {id}};

        next = item->next;
        if (piece->id != id)
            continue;
        if (!piece->is_ready)
            return;
        message.piece.error = (char *)piece->fault;
        wire_send_payload(transfers->wire, transfer_message_encode(&message), piece->data,
                          piece->fault ? 0 : piece->bytes);
        g_queue_delete_link(&transfers->outgoing, item);
        outgoing_piece_free(piece);
    }
}

static void on_read(void *data, const GError *error)
{
    OutgoingPiece *piece = data;

    piece->is_ready = true;
    if (piece->transfers)
        send_ready_pieces(piece->transfers, piece->id);
    else
        outgoing_piece_free(piece);
}

static void take_read(Transfers *transfers, const ReadMessage *read)
{
    Worker *worker = NULL;
    char *path = path_stays_inside(read->name) ? transfers->find(read->name, &worker, transfers->data) : NULL;
    OutgoingPiece *piece = g_malloc(sizeof *piece + read->bytes);

    *piece = (OutgoingPiece){transfers, read->id, read->offset, read->bytes, path, "it is not on offer"};
    g_queue_push_tail(&transfers->outgoing, piece);
    if (path)
        worker_run(worker, read_piece, on_read, piece);
    else
        on_read(piece, NULL);
}

bool transfers_take_frame(Transfers *transfers, const Frame *frame, GError **error)
{
    g_auto(TransferMessage) message = {0};

    if (!transfer_message_decode(frame->message, &message, error))
        return false;
    if (message.type == TRANSFER_READ)
        take_read(transfers, &message.read);
    else if (message.type == TRANSFER_PIECE)
        take_piece(transfers, &message.piece, frame);
    return true;
}

void transfers_free(Transfers *transfers)
{
    transfers_cancel(transfers, "");
    for (OutgoingPiece *piece; (piece = g_queue_pop_head(&transfers->outgoing));) {
        piece->transfers = NULL;
        if (piece->is_ready)
            outgoing_piece_free(piece);
    }
    g_hash_table_unref(transfers->windows);
    g_hash_table_unref(transfers->by_id);
    g_hash_table_unref(transfers->by_name);
    g_free(transfers);
}
