/*
 * The sending half of transfer.h: it reads the pieces that the peer asks for, and decides which goes next, and when.
 *
 * Which: a flow is one job's traffic of one kind. Flows whose next piece has been read share the link by self-clocked
 * fair queueing, so one whose folder hangs simply takes no part.
 *
 * When: nothing can overtake what SSH and the kernel already hold, so the bytes in flight are limited over the whole
 * link. As in LEDBAT, the limit grows until pieces take noticeably longer to arrive than they do on an empty link. The
 * peer acknowledges a piece when it arrives, not when it is written, so its folders hold nothing up either.
 */
#pragma once

#include "syncset/protocol/transfer.h"
#include "syncset/protocol/transfer_messages.h"

typedef struct TransferSender TransferSender;

TransferSender *transfer_sender_new(Wire *wire, FileFinder find, void *data);
void transfer_sender_free(TransferSender *sender);

void transfer_sender_take_read(TransferSender *sender, const ReadMessage *read);
void transfer_sender_take_ack(TransferSender *sender, const AckMessage *ack);
void transfer_sender_take_cancel(TransferSender *sender, const DownloadId *download);
