/* The table is the size of a trie in bytes, the trie as a double array, and replacements that each end in a zero. */
#include "trainer/tokenizer/character_map.h"

#include "trainer/tokenizer/characters.h"

enum {
    MAX_WHOLE_GRAPHEME_BYTES = 5 /* longer ones are looked up character by character */
};

struct CharacterMap {
    uint32_t *table;
    const uint32_t *units;
    size_t unit_count;
    Text replacements;
};

static bool are_strings(Text text)
{
    if (text.begin < text.end && text.end[-1] != '\0')
        return false;
    for (const char *at = text.begin; at < text.end; at += strlen(at) + 1)
        if (!g_utf8_validate(at, -1, NULL))
            return false;
    return true;
}

CharacterMap *character_map_new(const char *base64)
{
    size_t bytes;
    g_autofree uint32_t *table = (uint32_t *)g_base64_decode(base64, &bytes);

    if (bytes < sizeof *table)
        return NULL;

    size_t unit_count = GUINT32_FROM_LE(*table) / sizeof *table;

    if (unit_count == 0 || unit_count >= bytes / sizeof *table)
        return NULL;

    CharacterMap map = {NULL, table + 1, unit_count, {(char *)(table + 1 + unit_count), (char *)table + bytes}};

    if (!are_strings(map.replacements))
        return NULL;
    map.table = g_steal_pointer(&table);
    return g_memdup2(&map, sizeof map);
}

void character_map_free(CharacterMap *map)
{
    if (!map)
        return;
    g_free(map->table);
    g_free(map);
}

static uint32_t unit_at(const CharacterMap *map, uint32_t place)
{
    return place < map->unit_count ? GUINT32_FROM_LE(map->units[place]) : 0;
}

static uint32_t children_offset(uint32_t unit)
{
    return (unit >> 10) << (unit & 0x200 ? 8 : 0);
}

static const char *replacement_at(const CharacterMap *map, uint32_t offset)
{
    bool begins_character = offset < text_bytes(map->replacements) && (map->replacements.begin[offset] & 0xc0) != 0x80;

    return begins_character ? map->replacements.begin + offset : NULL;
}

/* Returns the replacement of the shortest key that `text` begins with, or NULL. */
static const char *find_replacement(const CharacterMap *map, Text text)
{
    const uint32_t is_value = 1U << 31, has_value = 1U << 8;
    uint32_t place = children_offset(unit_at(map, 0));

    for (const char *at = text.begin; at < text.end && *at; at++) {
        uint32_t unit = unit_at(map, place ^= (uint8_t)*at);

        if ((unit & (is_value | 0xff)) != (uint8_t)*at)
            break;
        place ^= children_offset(unit);
        if (unit & has_value)
            return replacement_at(map, unit_at(map, place) & ~is_value);
    }
    return NULL;
}

static bool append_replacement(const CharacterMap *map, Text text, GString *result)
{
    const char *replacement = find_replacement(map, text);

    if (replacement)
        g_string_append(result, replacement);
    return replacement != NULL;
}

void character_map_apply(const CharacterMap *map, Text text, GString *result)
{
    while (text.begin < text.end) {
        Text grapheme = {text.begin, grapheme_end(text)};

        text.begin = grapheme.end;
        if (text_bytes(grapheme) <= MAX_WHOLE_GRAPHEME_BYTES && append_replacement(map, grapheme, result))
            continue;
        for (const char *at = grapheme.begin; at < grapheme.end; at = g_utf8_next_char(at))
            if (!append_replacement(map, (Text){at, g_utf8_next_char(at)}, result))
                append_text(result, (Text){at, g_utf8_next_char(at)});
    }
}
