#include "syncset/protocol/message_union.h"

unsigned union_find_case(const UnionCase *cases, const json_t *json)
{
    const char *type = json_get_string(json, "type");

    for (unsigned i = 1; type && cases[i].type; i++)
        if (g_str_equal(cases[i].type, type))
            return i;
    return 0;
}

bool union_decode(const UnionCase *chosen, const json_t *json, void *body, GError **error)
{
    if (!chosen->codec)
        return json_get_string(json, "type") || fail(error, SPIN_ERROR_INPUT, "a message has no type");
    if (codec_decode_into(chosen->codec, json, body, error))
        return true;
    g_prefix_error(error, "a \"%s\" message is malformed: ", chosen->type);
    return false;
}

json_t *union_encode(const UnionCase *chosen, const void *body)
{
    json_t *json = codec_encode(chosen->codec, body);

    json_object_set_new(json, "type", json_string(chosen->type));
    return json;
}
