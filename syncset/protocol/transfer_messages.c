#include "syncset/protocol/transfer_messages.h"

#include "syncset/protocol/transfer.h"

static bool check_download(const void *value, GError **error)
{
    const DownloadId *download = value;

    return (download->kind >= 0 && download->kind < N_TRAFFIC_KINDS) ||
           fail(error, SPIN_ERROR_INPUT, "kind is out of range");
}

static bool check_read(const void *value, GError **error)
{
    const ReadMessage *read = value;

    return (read->offset >= 0 && read->bytes >= 0 && read->bytes <= WIRE_MAX_PAYLOAD_BYTES) ||
           fail(error, SPIN_ERROR_INPUT, "offset or bytes is out of range");
}

/* clang-format off */
static CODEC(download_codec, DownloadId, MEMBERS(
    REQUIRED(DownloadId, id),
    OPTIONAL(DownloadId, share),
    OPTIONAL(DownloadId, kind)), .check = check_download);

static CODEC(read_codec, ReadMessage, MEMBERS(
    EMBEDDED(ReadMessage, download, &download_codec),
    REQUIRED(ReadMessage, name),
    REQUIRED(ReadMessage, offset),
    REQUIRED(ReadMessage, bytes)), .check = check_read);

static CODEC(piece_codec, PieceMessage, MEMBERS(
    REQUIRED(PieceMessage, id),
    OPTIONAL(PieceMessage, error),
    OPTIONAL(PieceMessage, sent_bytes),
    OPTIONAL(PieceMessage, sent_us)));

static CODEC(ack_codec, AckMessage, MEMBERS(
    REQUIRED(AckMessage, sent_bytes),
    REQUIRED(AckMessage, delay_us)));

UNION(transfer_message,
    [TRANSFER_READ] = {"read", &read_codec},
    [TRANSFER_PIECE] = {"piece", &piece_codec},
    [TRANSFER_ACK] = {"ack", &ack_codec},
    [TRANSFER_CANCEL] = {"cancel", &download_codec});
/* clang-format on */
