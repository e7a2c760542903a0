/*
 * A union of messages that their "type" key tells apart. Its struct has an enum `type`, whose 0 stands for a type that
 * the table does not list, and an anonymous union whose first member is `char body`.
 *
 *     g_auto(ToAgent) message = {0};
 *     if (to_agent_decode(json, &message, error)) switch (message.type) ...
 *
 *     wire_send(wire, to_agent_encode(&(ToAgent){TO_AGENT_SIGNAL, .signal = {job, attempt, SIGUSR1}}));
 */
#pragma once

#include "syncset/base/codec.h"

typedef struct {
    const char *type;
    const Codec *codec;
} UnionCase;

/* The table is indexed by the enum. */
#define UNION(name, ...) const UnionCase name##_cases[] = {__VA_ARGS__, {0}}

/* Returns the index of the message's type, or 0 if the table lacks it. */
unsigned union_find_case(const UnionCase *cases, const json_t *json);
bool union_decode(const UnionCase *chosen, const json_t *json, void *body, GError **error);
json_t *union_encode(const UnionCase *chosen, const void *body);

/* A message needs clearing even if it failed to decode. Encoding only reads, so the members may be borrowed. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be in parentheses. */
#define DECLARE_UNION(Type, name)                                                       \
    extern const UnionCase name##_cases[];                                              \
    static inline bool name##_decode(const json_t *json, Type *message, GError **error) \
    {                                                                                   \
        memset(message, 0, sizeof *message);                                            \
        message->type = union_find_case(name##_cases, json);                            \
        return union_decode(&name##_cases[message->type], json, &message->body, error); \
    }                                                                                   \
    static inline json_t *name##_encode(const Type *message)                            \
    {                                                                                   \
        return union_encode(&name##_cases[message->type], &message->body);              \
    }                                                                                   \
    static inline void name##_clear(Type *message)                                      \
    {                                                                                   \
        if (message->type)                                                              \
            codec_clear(name##_cases[message->type].codec, &message->body);             \
    }                                                                                   \
    G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Type, name##_clear)
/* NOLINTEND(bugprone-macro-parentheses) */
