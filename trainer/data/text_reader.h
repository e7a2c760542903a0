/* Reads a text file in chunks of checked UTF-8, without its byte order mark and with every line end as "\n". */
#pragma once

#include "syncset/blob.h"
#include "trainer/tokenizer/component.h"

#define TEXT_CHUNK_BYTES (256 << 10)
#define TEXT_MAX_LINE_BYTES (16 << 20)

/* Where chunks may end. */
typedef struct {
    /* The length of the longest start of `text` that can be handled without what follows; 0 to see more. */
    size_t (*settled_bytes)(const void *context, Text text);
    const void *context;
    const char *stretch; /* what to call, in a message, text that has no such place */
} ChunkRule;

extern const ChunkRule chunks_of_lines;

typedef struct {
    char *data; /* for g_free; NULL at the end of the file */
    size_t bytes;
    int64_t first_line; /* from 1 */
} TextChunk;

typedef struct TextReader TextReader;

TextReader *text_reader_open(const char *path, const ChunkRule *rule, GError **error);
void text_reader_close(TextReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TextReader, text_reader_close)

bool text_reader_next(TextReader *reader, TextChunk *chunk, GError **error);
/* The lines given out so far, and the checksum of the file's bytes that were read for them. */
int64_t text_reader_lines(const TextReader *reader);
Blob text_reader_content(const TextReader *reader);

/* Takes the first line off `text`, and returns it without its end. */
Text text_take_line(Text *text);
