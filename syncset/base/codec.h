/*
 * Turns structs into JSON and back, from one table for each struct. Decoding checks every key and type, so the code
 * behind a boundary never sees a missing key as 0. Keys that a table does not list are ignored, so that a peer of a
 * later release may add some.
 *
 *     CODEC(launch_codec, Launch, MEMBERS(
 *         REQUIRED(Launch, job),
 *         REQUIRED(Launch, ranks, .of = &rank_booking_codec),
 *         OPTIONAL(Launch, pid, .absent = UNSET)));
 *
 * The member's C type says what its JSON is:
 *
 *     int64_t, int, uint64_t (a bit mask)   an integer
 *     double                                a number; one that is not finite is written as null
 *     bool                                  true or false
 *     char *                                a string
 *     an enum, with `.names`                one of those strings
 *     GStrv; GArray * of int64_t            a list of strings; of integers
 *     json_t *                              anything, for documents and maps that have their own accessors
 *     a struct or a pointer, with `.of`     an object
 *     GPtrArray *, with `.of`               a list of objects
 */
#pragma once

#include <stddef.h>

#include "syncset/base/json.h"

typedef enum {
    MEMBER_INT64,
    MEMBER_INT,
    MEMBER_REAL,
    MEMBER_BOOL,
    MEMBER_TEXT,
    MEMBER_ENUM,
    MEMBER_TEXTS,
    MEMBER_INTEGERS,
    MEMBER_JSON,
    MEMBER_STRUCT,
    MEMBER_POINTER,
    MEMBER_LIST,
} MemberType;

/* All but the first decode a missing key or a null as "absent": NULL, false, an empty list, or `.absent`. */
typedef enum {
    PRESENCE_REQUIRED,
    PRESENCE_OPTIONAL,  /* An absent value is left out. */
    PRESENCE_NULLABLE,  /* An absent value is written as null. */
    PRESENCE_DEFAULTED, /* The value is always written. */
} Presence;

typedef struct Codec Codec;

typedef struct {
    const char *name;
    size_t offset;
    MemberType type;
    Presence presence;
    const char *key;          /* The JSON key, if it is not the member's name. */
    double absent;            /* The value of an absent number or enum; it may be NAN. */
    const char *const *names; /* An enum's names, ending with NULL. */
    const Codec *of;
    bool is_embedded; /* The struct's members are keys of the enclosing object. */
} CodecMember;

struct Codec {
    size_t size;
    const CodecMember *members;
    /* Optionally refuses a value whose members have the right types but make no sense. */
    bool (*check)(const void *value, GError **error);

    /* A type with a parser of its own, such as a spec, has these instead of members. It is held by pointer. */
    void *(*parse)(const json_t *json, GError **error);
    json_t *(*format)(const void *value);
    void (*free)(void *value);
};

/* clang-format off */
#define MEMBER_TYPE(member)                                                                                     \
    _Generic((member), int64_t: MEMBER_INT64, uint64_t: MEMBER_INT64, int: MEMBER_INT, double: MEMBER_REAL,     \
             bool: MEMBER_BOOL, char *: MEMBER_TEXT, const char *: MEMBER_TEXT, unsigned: MEMBER_ENUM,          \
             char **: MEMBER_TEXTS, GArray *: MEMBER_INTEGERS, json_t *: MEMBER_JSON, GPtrArray *: MEMBER_LIST, \
             default: __builtin_classify_type(member) == __builtin_classify_type(NULL) ? MEMBER_POINTER : MEMBER_STRUCT)
#define MEMBER(presence, owner, member, ...) \
    {#member, offsetof(owner, member), MEMBER_TYPE(((owner *)0)->member), presence, __VA_ARGS__}
/* clang-format on */

#define REQUIRED(...) MEMBER(PRESENCE_REQUIRED, __VA_ARGS__)
#define OPTIONAL(...) MEMBER(PRESENCE_OPTIONAL, __VA_ARGS__)
#define NULLABLE(...) MEMBER(PRESENCE_NULLABLE, __VA_ARGS__)
#define DEFAULTED(...) MEMBER(PRESENCE_DEFAULTED, __VA_ARGS__)
#define EMBEDDED(owner, member, codec) REQUIRED(owner, member, .of = (codec), .is_embedded = true)

#define MEMBERS(...) ((const CodecMember[]){__VA_ARGS__, {0}})
#define CODEC(name, owner, ...) const Codec name = {sizeof(owner), __VA_ARGS__}

/* For a header: declares `NAME_codec`, and defines `NAME_decode`, `NAME_encode`, `NAME_free` and cleanup by scope. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be in parentheses. */
#define DECLARE_CODEC(Type, name)                                         \
    extern const Codec name##_codec;                                      \
    static inline Type *name##_decode(const json_t *json, GError **error) \
    {                                                                     \
        return codec_decode(&name##_codec, json, error);                  \
    }                                                                     \
    static inline json_t *name##_encode(const Type *value)                \
    {                                                                     \
        return codec_encode(&name##_codec, value);                        \
    }                                                                     \
    static inline void name##_free(Type *value)                           \
    {                                                                     \
        codec_free(&name##_codec, value);                                 \
    }                                                                     \
    G_DEFINE_AUTOPTR_CLEANUP_FUNC(Type, name##_free)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Only reads `value`, so its members may be borrowed. */
json_t *codec_encode(const Codec *codec, const void *value);
/* The result owns its members. A refusal is a SPIN_ERROR_INPUT that names the key, as in `ranks[2].pid is missing`. */
void *codec_decode(const Codec *codec, const json_t *json, GError **error);
/* Replaces the members of `value` that the table lists, and leaves the others alone. */
bool codec_decode_into(const Codec *codec, const json_t *json, void *value, GError **error);

/* Returns a value whose members are all absent. */
void *codec_new(const Codec *codec);
/* Returns a deep copy, except that json_t members are shared. Both functions take NULL. */
void *codec_copy(const Codec *codec, const void *value);
void codec_free(const Codec *codec, void *value);
/* Frees the members, but not the struct. A list's items are freed here, so it must have no free function of its own. */
void codec_clear(const Codec *codec, void *value);
