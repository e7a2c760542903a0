/* What tokenizing makes of one row, on its way through splitting, mixing and packing to the row file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A token of a conversation that is not scored has this bit set until it is written. Ids have 24 bits. */
#define UNSCORED_BIT (INT32_C(1) << 30)

typedef enum {
    DROP_BLANK,
    DROP_NULL,
    DROP_NO_TARGET,
    DROP_LONG_PROMPT,
    DROP_NO_LABEL,
    DROP_HEADER,
    DROP_VALIDATION,
    DROP_MAX_ROWS,
    N_DROP_REASONS,
    FIRST_ASKED_DROP = DROP_VALIDATION, /* from here on, the spec asks for them */
} DropReason;

typedef enum {
    PIECE_ROW,     /* an example, which packing keeps whole */
    PIECE_TEXT,    /* a row of plain text, which packing may cut into blocks */
    PIECE_DROPPED, /* it has no tokens */
    PIECE_STRETCH, /* of running text, whose lines are counted as its rows */
    PIECE_BLOCK,   /* of running text, counted as a row */
} PieceKind;

/* The ways in which rows differ from those that the first release made of the same spec. */
enum {
    CHANGED_END_TOKEN = 1,
    CHANGED_LENGTH = 2,
    CHANGED_OTHERWISE = 4,
};

typedef struct {
    int source;     /* the file's place among those of all entries */
    int64_t line;   /* 0 in running text */
    int64_t record; /* counted from 1, without blank lines */
} RowOrigin;

typedef struct {
    PieceKind kind;
    int length;
    int split; /* these three are a Row's */
    int32_t label;
    int second;
    DropReason reason; /* of a PIECE_DROPPED */
    bool is_cut;
    bool lacks_text;   /* see chat_template_omits_text */
    bool is_repeat;    /* the mix has given it before */
    bool starts_block; /* a stretch that shares no block with the text before it */
    int unknown, unknown_targets;
    int entry;
    RowOrigin origin;
    uint64_t hash; /* of its text, so that copies can be found */
} Piece;

static inline Piece piece_dropped(DropReason reason)
{
    return (Piece){PIECE_DROPPED, .reason = reason};
}
