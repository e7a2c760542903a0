#include "trainer/tokenizer/common/text.h"

bool is_white_space(gunichar character)
{
    if (character < 0x80)
        return character == ' ' || (character >= '\t' && character <= '\r');
    return character == 0x85 || g_unichar_isspace(character);
}

bool text_is_blank(Text text)
{
    for (const char *at = text.begin; at < text.end; at = g_utf8_next_char(at))
        if (!is_white_space(g_utf8_get_char(at)))
            return false;
    return true;
}
