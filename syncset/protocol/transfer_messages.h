/* The messages that move files. An agent of the first release sends no optional member but `error`. */
#pragma once

#include "syncset/protocol/message_union.h"

/* This is the error of a piece that the peer will never have. Any other may pass. */
#define PIECE_MISSING "No such file or directory"
#define PIECE_SHRUNK "it has shrunk"

/* Names one download, and the flow that it belongs to. */
typedef struct {
    int64_t id;
    int64_t share; /* It stands for a job, and is positive. */
    int kind;      /* It is a TrafficKind. */
} DownloadId;

typedef struct {
    DownloadId download;
    char *name;
    int64_t offset, bytes;
} ReadMessage;

/* It has no offset, since the reads of one id are answered in order. */
typedef struct {
    int64_t id;
    char *error;
    int64_t sent_bytes, sent_us; /* These are the sender's total and its clock, if it wants an `ack`. */
} PieceMessage;

typedef struct {
    int64_t sent_bytes;
    int64_t delay_us; /* The difference between the two clocks is part of it. */
} AckMessage;

typedef struct {
    enum {
        TRANSFER_OTHER,
        TRANSFER_READ,
        TRANSFER_PIECE,
        TRANSFER_ACK,
        TRANSFER_CANCEL, /* The reads of that download need no answer. */
    } type;
    union {
        char body;
        ReadMessage read;
        PieceMessage piece;
        AckMessage ack;
        DownloadId cancel;
    };
} TransferMessage;
DECLARE_UNION(TransferMessage, transfer_message)
