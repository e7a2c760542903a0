/*
 * Text to token ids, as the tokenizers library would give them for the same tokenizer.json: added tokens are cut out,
 * the rest is normalized and split into words, and the model encodes each word. Whatever it cannot do alike, it refuses
 * by name.
 */
#pragma once

#include "trainer/tokenizer/post_processor.h"

/* Immutable, so that threads can share it. */
typedef struct Tokenizer Tokenizer;

/* `definition` is the content of a tokenizer.json. */
Tokenizer *tokenizer_new(const json_t *definition, GError **error);
void tokenizer_free(Tokenizer *tokenizer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tokenizer, tokenizer_free)

/* What tokenizer_config.json says of encoding, and tokenizer.json cannot. */
typedef struct {
    bool splits_special_tokens; /* as if they were plain text */
    bool cuts_left;             /* see framing.h */
} EncodingOptions;

/* Call it before the tokenizer is shared. */
void tokenizer_configure(Tokenizer *tokenizer, EncodingOptions options);

/* One more than the highest id that it can give. */
int32_t tokenizer_size(const Tokenizer *tokenizer);
/* The tokens that belong around each text. Encoding leaves them out, so that a text can be cut to fit between them. */
const SpecialTokenFrame *tokenizer_frame(const Tokenizer *tokenizer);
/* The token that the model gives for what its vocabulary cannot spell, or NO_TOKEN. */
int32_t tokenizer_unknown_id(const Tokenizer *tokenizer);
/* The length of the longest start of `text` whose tokens are the same whatever follows `text`; 0 if none is known. */
size_t tokenizer_settled_bytes(const Tokenizer *tokenizer, Text text);

/* One thread's working memory, of a bounded size. */
typedef struct Encoder Encoder;

Encoder *encoder_new(const Tokenizer *tokenizer);
void encoder_free(Encoder *encoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Encoder, encoder_free)

/* Appends to `ids` (int32_t) the text's first `limit` tokens. Returns false if it has more. */
bool encode_text(Encoder *encoder, Text text, size_t limit, GArray *ids);
/* Appends the tokens of a text that goes on from a cut given by tokenizer_settled_bytes(). */
void encode_continuation(Encoder *encoder, Text text, GArray *ids);

/* Call it after encoding a user's text. It fails if a `Split` gave up on one since the last call, and left ids out. */
bool encoder_check(Encoder *encoder, GError **error);

/* The bytes of a text from `begin` up to `end`. */
typedef struct {
    size_t begin, end;
} ByteSpan;

/*
 * Does what encode_text() does, and appends to `overlaps` (bool) whether each token was made from a byte in one of the
 * spans. The spans lie inside the text.
 */
bool encode_with_spans(Encoder *encoder, Text text, const ByteSpan *spans, size_t n_spans, size_t limit, GArray *ids,
                       GArray *overlaps);

/* What an encoder has met, up to the limit of each text. Its user may set them back to zero. */
typedef struct {
    int64_t unknown_tokens; /* for text that the vocabulary cannot spell; not for "<unk>" written out */
    int64_t lost_bytes;     /* that were left out, since not even an unknown token fits them */
    int64_t spared_tokens;  /* that encode_framed() and encode_pair() did not add, since the text had them */
} EncoderCounts;

EncoderCounts *encoder_counts(Encoder *encoder);
