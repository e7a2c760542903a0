/* Turns the content of one row into tokens. */
#pragma once

#include "trainer/data/layout.h"

/* One thread's tools, and where its results go. */
typedef struct {
    const CorpusSettings *settings;
    const Layout *layout;
    const SpecialTokenFrame *frame;
    Encoder *encoder;
    GArray *ids; /* int32_t */
    int changes; /* CHANGED_END_TOKEN and so on */
} Example;

/* These append the piece's tokens to `ids`. */
Piece example_encode_texts(Example *example, Text text, Text second);
bool example_encode_conversation(Example *example, const Conversation *conversation, Piece *piece, GError **error);

/*
 * Appends a text's first `max_example_length` tokens, and returns whether that is all. `is_framed` adds the
 * post-processor's tokens, and `wants_end` the end token unless `add_eos` is stated.
 */
bool example_append_text(Example *example, Text text, bool is_framed, bool wants_end);

/* Returns how much unknown text the encoder has met since the last call. */
int take_unknown(Encoder *encoder);
