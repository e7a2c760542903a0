#include "syncset/protocol/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "syncset/base/files.h"

enum {
    OPEN_REQUESTS = 16
};

typedef struct {
    Fetch fetch; /* owns its strings */
    int64_t id;
    int64_t requested, written;
    bool asked;
} Download;

struct Transfers {
    Wire *wire;
    FileFinder find;
    void *data;
    GQueue waiting;      /* downloads with bytes yet to ask for */
    GHashTable *by_name; /* owns them */
    GHashTable *by_id;
    int64_t last_id;
    int open_requests;
};

static void download_free(void *pointer)
{
    Download *download = pointer;

    g_free((char *)download->fetch.name);
    g_free((char *)download->fetch.path);
    g_free(download);
}

Transfers *transfers_new(Wire *wire, FileFinder find, void *data)
{
    Transfers *transfers = g_new(Transfers, 1);

    *transfers =
        (Transfers){wire, find, data, .by_name = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, download_free),
                    .by_id = g_hash_table_new(g_int64_hash, g_int64_equal)};
    return transfers;
}

void transfers_free(Transfers *transfers)
{
    g_queue_clear(&transfers->waiting);
    g_hash_table_unref(transfers->by_id);
    g_hash_table_unref(transfers->by_name);
    g_free(transfers);
}

static bool is_waiting(const Download *download)
{
    return !download->asked || download->requested < download->fetch.bytes;
}

static void ask_for_more(Transfers *transfers)
{
    while (transfers->open_requests < OPEN_REQUESTS && transfers->waiting.length) {
        Download *download = g_queue_peek_head(&transfers->waiting);
        int64_t bytes = MIN(download->fetch.bytes - download->requested, WIRE_MAX_PAYLOAD_BYTES);

        wire_send(transfers->wire, json_pack("{s:s, s:I, s:s, s:I, s:I}", "type", "read", "id",
                                             (json_int_t)download->id, "name", download->fetch.name, "offset",
                                             (json_int_t)download->requested, "bytes", (json_int_t)bytes));
        transfers->open_requests++;
        download->requested += bytes;
        download->asked = true;
        if (!is_waiting(download))
            g_queue_pop_head(&transfers->waiting);
    }
}

bool transfers_fetch(Transfers *transfers, const Fetch *fetch)
{
    Download *download = g_hash_table_lookup(transfers->by_name, fetch->name);
    bool queued = download && is_waiting(download);

    if (!download) {
        int64_t held = file_size(fetch->path);

        if (held >= fetch->bytes)
            return true;
        download = g_new(Download, 1);
        *download = (Download){*fetch, ++transfers->last_id, MAX(held, 0), MAX(held, 0)};
        download->fetch.name = g_strdup(fetch->name);
        download->fetch.path = g_strdup(fetch->path);
        g_hash_table_insert(transfers->by_name, (char *)download->fetch.name, download);
        g_hash_table_insert(transfers->by_id, &download->id, download);
    }
    download->fetch.bytes = MAX(download->fetch.bytes, fetch->bytes);
    if (!queued && is_waiting(download))
        (fetch->urgent ? g_queue_push_head : g_queue_push_tail)(&transfers->waiting, download);
    ask_for_more(transfers);
    return false;
}

static void unlist(Transfers *transfers, Download *download)
{
    if (is_waiting(download))
        g_queue_remove(&transfers->waiting, download);
    g_hash_table_remove(transfers->by_id, &download->id);
}

void transfers_cancel(Transfers *transfers, const char *prefix)
{
    GHashTableIter downloads;
    void *name, *download;

    g_hash_table_iter_init(&downloads, transfers->by_name);
    while (g_hash_table_iter_next(&downloads, &name, &download)) {
        if (g_str_has_prefix(name, prefix)) {
            unlist(transfers, download);
            g_hash_table_iter_remove(&downloads);
        }
    }
}

static void answer(Transfers *transfers, const json_t *request)
{
    const char *name = json_get_string(request, "name");
    g_autofree char *path = path_stays_inside(name) ? transfers->find(name, transfers->data) : NULL;
    int64_t bytes = CLAMP(json_get_int(request, "bytes"), 0, WIRE_MAX_PAYLOAD_BYTES);
    g_autofree char *piece = g_malloc(bytes + 1);
    g_auto(Fd) fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    ssize_t got = fd < 0 ? -1 : pread(fd, piece, bytes, json_get_int(request, "offset"));
    const char *fault = !path         ? "it is not on offer"
                        : got < 0     ? g_strerror(errno)
                        : got < bytes ? "it has shrunk"
                                      : NULL;

    wire_send_payload(
        transfers->wire,
        json_pack("{s:s, s:I, s:s*}", "type", "piece", "id", (json_int_t)json_get_int(request, "id"), "error", fault),
        piece, fault ? 0 : bytes);
}

static bool store_piece(Download *download, const Frame *frame, GError **error)
{
    const char *path = download->fetch.path, *fault = json_get_string(frame->message, "error");
    g_autofree char *folder = g_path_get_dirname(path);

    if (fault)
        return fail(error, SPIN_ERROR_SYSTEM, "cannot fetch %s: %s", download->fetch.name, fault);
    if (download->written + (int64_t)frame->payload_bytes > download->requested)
        return fail(error, SPIN_ERROR_DAMAGED, "more of %s came than was asked for", download->fetch.name);
    if (download->written == 0 && !make_folder(folder, error))
        return false;

    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || lseek(fd, download->written, SEEK_SET) < 0)
        return fail_errno(error, "cannot write %s", path);
    download->written += frame->payload_bytes;
    return write_fully(fd, frame->payload, frame->payload_bytes, path, error);
}

static void take_piece(Transfers *transfers, const Frame *frame)
{
    int64_t id = json_get_int(frame->message, "id");
    Download *download = g_hash_table_lookup(transfers->by_id, &id);
    g_autoptr(GError) error = NULL;
    bool ended = download && (!store_piece(download, frame, &error) || download->written == download->fetch.bytes);

    if (ended) {
        unlist(transfers, download);
        g_hash_table_steal(transfers->by_name, download->fetch.name);
    }
    transfers->open_requests--;
    ask_for_more(transfers);
    if (ended) {
        download->fetch.done(download->fetch.name, error, download->fetch.owner);
        download_free(download);
    }
}

bool transfers_handle(Transfers *transfers, const Frame *frame)
{
    const char *type = json_get_string(frame->message, "type");

    if (g_str_equal(type, "read"))
        answer(transfers, frame->message);
    else if (g_str_equal(type, "piece"))
        take_piece(transfers, frame);
    else
        return false;
    return true;
}
