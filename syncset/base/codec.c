#include "syncset/base/codec.h"

#include <limits.h>
#include <math.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a name cannot be in parentheses. */
#define AS(type, place) (*(type *)(place))
#define FOR_MEMBERS(member, codec) for (const CodecMember *member = (codec)->members; member->name; member++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void *place_of(const void *value, const CodecMember *member)
{
    return (char *)value + member->offset;
}

static bool is_absent(const CodecMember *member, const void *place)
{
    switch (member->type) {
    case MEMBER_INT64:
        return AS(int64_t, place) == (int64_t)member->absent;
    case MEMBER_INT:
    case MEMBER_ENUM:
        return AS(int, place) == (int)member->absent;
    case MEMBER_REAL:
        return AS(double, place) == member->absent || (isnan(member->absent) && isnan(AS(double, place)));
    case MEMBER_BOOL:
        return !AS(bool, place);
    case MEMBER_STRUCT:
        return false;
    case MEMBER_LIST:
        return !AS(GPtrArray *, place) || !AS(GPtrArray *, place)->len;
    case MEMBER_INTEGERS:
        return !AS(GArray *, place) || !AS(GArray *, place)->len;
    default:
        return !AS(void *, place);
    }
}

static void clear_member(const CodecMember *member, void *place)
{
    if (member->type == MEMBER_STRUCT)
        codec_clear(member->of, place);
    if (member->type < MEMBER_TEXT || member->type == MEMBER_ENUM || member->type == MEMBER_STRUCT)
        return;

    void *owned = g_steal_pointer((void **)place);
    if (member->type == MEMBER_TEXT) {
        g_free(owned);
    } else if (member->type == MEMBER_TEXTS) {
        g_strfreev(owned);
    } else if (member->type == MEMBER_JSON) {
        json_decref(owned);
    } else if (member->type == MEMBER_POINTER) {
        codec_free(member->of, owned);
    } else if (owned && member->type == MEMBER_INTEGERS) {
        g_array_unref(owned);
    } else if (owned) {
        for (guint i = 0; i < ((GPtrArray *)owned)->len; i++)
            codec_free(member->of, ((GPtrArray *)owned)->pdata[i]);
        g_ptr_array_unref(owned);
    }
}

static void make_absent(const CodecMember *member, void *place)
{
    clear_member(member, place);
    if (member->type == MEMBER_INT64)
        AS(int64_t, place) = (int64_t)member->absent;
    else if (member->type == MEMBER_INT || member->type == MEMBER_ENUM)
        AS(int, place) = (int)member->absent;
    else if (member->type == MEMBER_REAL)
        AS(double, place) = member->absent;
    else if (member->type == MEMBER_BOOL)
        AS(bool, place) = false;
    else if (member->type == MEMBER_LIST)
        AS(GPtrArray *, place) = g_ptr_array_new();
    else if (member->type == MEMBER_INTEGERS)
        AS(GArray *, place) = g_array_new(false, false, sizeof(int64_t));
    else if (member->type == MEMBER_STRUCT)
        FOR_MEMBERS (inner, member->of)
            make_absent(inner, place_of(place, inner));
}

static json_t *encode_list(const CodecMember *member, const void *list)
{
    json_t *json = json_array();
    const GPtrArray *structs = member->type == MEMBER_LIST ? list : NULL;
    const GArray *integers = member->type == MEMBER_INTEGERS ? list : NULL;

    for (guint i = 0; structs && i < structs->len; i++)
        json_array_append_new(json, codec_encode(member->of, structs->pdata[i]));
    for (guint i = 0; integers && i < integers->len; i++)
        json_array_append_new(json, json_integer(g_array_index(integers, int64_t, i)));
    for (char *const *text = member->type == MEMBER_TEXTS ? list : NULL; text && *text; text++)
        json_array_append_new(json, json_text(*text));
    return json;
}

static json_t *encode_member(const CodecMember *member, const void *place)
{
    switch (member->type) {
    case MEMBER_INT64:
        return json_integer(AS(int64_t, place));
    case MEMBER_INT:
        return json_integer(AS(int, place));
    case MEMBER_REAL:
        return isfinite(AS(double, place)) ? json_real(AS(double, place)) : json_null();
    case MEMBER_BOOL:
        return json_boolean(AS(bool, place));
    case MEMBER_TEXT:
        return json_text(AS(char *, place));
    case MEMBER_ENUM:
        return json_string(member->names[AS(int, place)]);
    case MEMBER_JSON:
        return json_incref(AS(json_t *, place)) ?: json_null();
    case MEMBER_STRUCT:
        return codec_encode(member->of, place);
    case MEMBER_POINTER:
        return AS(void *, place) ? codec_encode(member->of, AS(void *, place)) : json_null();
    default:
        return encode_list(member, AS(void *, place));
    }
}

static void encode_members(const Codec *codec, const void *value, json_t *json)
{
    FOR_MEMBERS (member, codec) {
        const void *place = place_of(value, member);
        const char *key = member->key ?: member->name;

        if (member->is_embedded)
            encode_members(member->of, place, json);
        else if (member->presence == PRESENCE_REQUIRED || member->presence == PRESENCE_DEFAULTED ||
                 !is_absent(member, place))
            json_object_set_new_nocheck(json, key, encode_member(member, place));
        else if (member->presence == PRESENCE_NULLABLE)
            json_object_set_new_nocheck(json, key, json_null());
    }
}

json_t *codec_encode(const Codec *codec, const void *value)
{
    if (codec->format)
        return codec->format(value);

    json_t *json = json_object();
    encode_members(codec, value, json);
    return json;
}

/* Where a value is in its document. The text is only built for an error. */
typedef struct Path {
    const struct Path *parent;
    const char *key; /* An item of a list has none. */
    size_t index;
} Path;

static void append_path(GString *text, const Path *path)
{
    if (!path)
        return;
    append_path(text, path->parent);
    if (path->key)
        g_string_append_printf(text, "%s%s", path->parent ? "." : "", path->key);
    else
        g_string_append_printf(text, "[%zu]", path->index);
}

static bool refuse(const Path *path, const char *problem, GError **error)
{
    g_autoptr(GString) text = g_string_new(path ? NULL : "it");

    append_path(text, path);
    return fail(error, SPIN_ERROR_INPUT, "%s %s", text->str, problem);
}

/* Puts the path before the error of a check or a parser. */
static bool locate(const Path *path, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);

    append_path(text, path);
    if (path)
        g_prefix_error(error, "%s: ", text->str);
    return false;
}

static bool decode_members(const Codec *codec, const json_t *json, void *value, const Path *path, GError **error);

static void *decode_new(const Codec *codec, const json_t *json, const Path *path, GError **error)
{
    void *value = codec->parse ? codec->parse(json, error) : g_malloc0(codec->size);

    if (codec->parse ? value || locate(path, error) : decode_members(codec, json, value, path, error))
        return value;
    codec_free(codec, value);
    return NULL;
}

static bool decode_text(const json_t *json, char **text, const Path *path, GError **error)
{
    *text = g_strdup(json_string_value(json));
    return *text || refuse(path, "is not a string", error);
}

static bool decode_list(const CodecMember *member, const json_t *json, void *place, const Path *path, GError **error)
{
    if (!json_is_array(json))
        return refuse(path, "is not a list", error);
    if (member->type == MEMBER_TEXTS)
        AS(char **, place) = g_new0(char *, json_array_size(json) + 1);
    for (Path at = {path}; at.index < json_array_size(json); at.index++) {
        const json_t *item = json_array_get(json, at.index);
        int64_t integer = json_integer_value(item);

        if (member->type == MEMBER_TEXTS) {
            if (!decode_text(item, &AS(char **, place)[at.index], &at, error))
                return false;
        } else if (member->type == MEMBER_INTEGERS) {
            if (!json_is_integer(item))
                return refuse(&at, "is not an integer", error);
            g_array_append_val(AS(GArray *, place), integer);
        } else {
            void *value = decode_new(member->of, item, &at, error);

            if (!value)
                return false;
            g_ptr_array_add(AS(GPtrArray *, place), value);
        }
    }
    return true;
}

static bool decode_member(const CodecMember *member, json_t *json, void *place, const Path *path, GError **error)
{
    json_int_t integer = json_integer_value(json);

    switch (member->type) {
    case MEMBER_INT64:
        AS(int64_t, place) = integer;
        return json_is_integer(json) || refuse(path, "is not an integer", error);
    case MEMBER_INT:
        AS(int, place) = (int)integer;
        return (json_is_integer(json) && integer >= INT_MIN && integer <= INT_MAX) ||
               refuse(path, "is not an integer of 32 bits", error);
    case MEMBER_REAL:
        AS(double, place) = json_number_value(json);
        return json_is_number(json) || refuse(path, "is not a number", error);
    case MEMBER_BOOL:
        AS(bool, place) = json_is_true(json);
        return json_is_boolean(json) || refuse(path, "is neither true nor false", error);
    case MEMBER_TEXT:
        return decode_text(json, place, path, error);
    case MEMBER_ENUM:
        for (int i = 0; member->names[i]; i++)
            if (g_strcmp0(member->names[i], json_string_value(json)) == 0) {
                AS(int, place) = i;
                return true;
            }
        return refuse(path, "has an unknown value", error);
    case MEMBER_JSON:
        AS(json_t *, place) = json_incref(json);
        return true;
    case MEMBER_STRUCT:
        return decode_members(member->of, json, place, path, error);
    case MEMBER_POINTER:
        return (AS(void *, place) = decode_new(member->of, json, path, error));
    default:
        return decode_list(member, json, place, path, error);
    }
}

static bool decode_members(const Codec *codec, const json_t *json, void *value, const Path *path, GError **error)
{
    if (!json_is_object(json))
        return refuse(path, "is not an object", error);
    FOR_MEMBERS (member, codec) {
        void *place = place_of(value, member);
        Path at = {path, member->key ?: member->name};
        json_t *given = json_object_get(json, at.key);

        make_absent(member, place);
        if (member->is_embedded ? !decode_members(member->of, json, place, path, error)
            : given && !json_is_null(given)
                ? !decode_member(member, given, place, &at, error)
                : member->presence == PRESENCE_REQUIRED && !refuse(&at, "is missing", error))
            return false;
    }
    return !codec->check || codec->check(value, error) || locate(path, error);
}

void *codec_decode(const Codec *codec, const json_t *json, GError **error)
{
    return decode_new(codec, json, NULL, error);
}

bool codec_decode_into(const Codec *codec, const json_t *json, void *value, GError **error)
{
    return decode_members(codec, json, value, NULL, error);
}

void *codec_new(const Codec *codec)
{
    void *value = g_malloc0(codec->size);

    FOR_MEMBERS (member, codec)
        make_absent(member, place_of(value, member));
    return value;
}

/* `value` is a bitwise copy of another; this gives it members of its own. */
static void detach_members(const Codec *codec, void *value)
{
    FOR_MEMBERS (member, codec) {
        void *place = place_of(value, member);

        if (member->type == MEMBER_STRUCT) {
            detach_members(member->of, place);
        } else if (member->type == MEMBER_TEXT) {
            AS(char *, place) = g_strdup(AS(char *, place));
        } else if (member->type == MEMBER_TEXTS) {
            AS(char **, place) = g_strdupv(AS(char **, place));
        } else if (member->type == MEMBER_JSON) {
            json_incref(AS(json_t *, place));
        } else if (member->type == MEMBER_POINTER) {
            AS(void *, place) = codec_copy(member->of, AS(void *, place));
        } else if (member->type == MEMBER_INTEGERS) {
            GArray *integers = AS(GArray *, place);

            AS(GArray *, place) = integers ? g_array_copy(integers) : g_array_new(false, false, sizeof(int64_t));
        } else if (member->type == MEMBER_LIST) {
            const GPtrArray *items = AS(GPtrArray *, place);

            AS(GPtrArray *, place) = g_ptr_array_new();
            for (guint i = 0; items && i < items->len; i++)
                g_ptr_array_add(AS(GPtrArray *, place), codec_copy(member->of, items->pdata[i]));
        }
    }
}

void *codec_copy(const Codec *codec, const void *value)
{
    if (!value)
        return NULL;
    if (codec->parse) {
        g_autoptr(json_t) json = codec->format(value);

        return codec->parse(json, NULL);
    }

    void *copy = g_memdup2(value, codec->size);
    detach_members(codec, copy);
    return copy;
}

void codec_clear(const Codec *codec, void *value)
{
    FOR_MEMBERS (member, codec)
        clear_member(member, place_of(value, member));
}

void codec_free(const Codec *codec, void *value)
{
    if (value && codec->free) {
        codec->free(value);
    } else if (value) {
        codec_clear(codec, value);
        g_free(value);
    }
}
