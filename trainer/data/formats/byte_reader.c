/* GConverterInputStream would stop, without a word, after the first of the members that `cat` and bgzip string
 * together. */
#include "trainer/data/formats/byte_reader.h"

#include <gio/gio.h>
#include <gio/gunixinputstream.h>
#include <string.h>

#define GZIP_MAGIC "\x1f\x8b"

struct ByteReader {
    GInputStream *stream;
    GConverter *gunzip; /* NULL for a plain file */
    bool began, inside_member;
    size_t used, filled; /* of `buffer` */
    char buffer[64 << 10];
};

ByteReader *byte_reader_new(int fd)
{
    ByteReader *reader = g_new0(ByteReader, 1);

    reader->stream = g_unix_input_stream_new(fd, true);
    return reader;
}

void byte_reader_free(ByteReader *reader)
{
    g_clear_object(&reader->gunzip);
    g_object_unref(reader->stream);
    g_free(reader);
}

static bool refill(ByteReader *reader, GError **error)
{
    g_autoptr(GError) cause = NULL;

    reader->used = 0;
    if (!g_input_stream_read_all(reader->stream, reader->buffer, sizeof reader->buffer, &reader->filled, NULL, &cause))
        return fail(error, SPIN_ERROR_SYSTEM, "%s", cause->message);
    if (!reader->began && memcmp(reader->buffer, GZIP_MAGIC, strlen(GZIP_MAGIC)) == 0)
        reader->gunzip = G_CONVERTER(g_zlib_decompressor_new(G_ZLIB_COMPRESSOR_FORMAT_GZIP));
    reader->began = true;
    return true;
}

static bool unpack(ByteReader *reader, char *room, size_t bytes, size_t *made, GError **error)
{
    size_t taken = 0;

    /* Tapes and some archivers pad the end with zeros. */
    if (!reader->inside_member && reader->buffer[reader->used] == 0) {
        reader->used++;
        return true;
    }

    GConverterResult result = g_converter_convert(reader->gunzip, reader->buffer + reader->used,
                                                  reader->filled - reader->used, room, bytes, 0, &taken, made, NULL);

    if (result == G_CONVERTER_ERROR)
        return fail(error, SPIN_ERROR_INPUT, "its gzip data is damaged; fetch or pack it again");
    reader->used += taken;
    reader->inside_member = result != G_CONVERTER_FINISHED;
    if (!reader->inside_member)
        g_converter_reset(reader->gunzip);
    return true;
}

bool byte_reader_fill(ByteReader *reader, char *room, size_t bytes, size_t *got, GError **error)
{
    for (*got = 0; *got < bytes;) {
        size_t made = 0;

        if (reader->used == reader->filled && !refill(reader, error))
            return false;
        if (reader->filled == 0)
            return !reader->inside_member ||
                   fail(error, SPIN_ERROR_INPUT, "its gzip data is cut short; fetch or pack it again");
        if (!reader->gunzip) {
            made = MIN(bytes - *got, reader->filled - reader->used);
            memcpy(room + *got, reader->buffer + reader->used, made);
            reader->used += made;
        } else if (!unpack(reader, room + *got, bytes - *got, &made, error)) {
            return false;
        }
        *got += made;
    }
    return true;
}
