/* Which keys a query sees. Every attention kernel takes both its mask and the bounds of its loops from here. */
#pragma once

#include "trainer/device/device.h"

/* Further than any row is long, and safe to add to a position. */
#define NO_WINDOW (1 << 29)

/* The tokens of a row from `first` up to `end`, which is not one of them. */
typedef struct {
    int first, end;
} TokenRange;

/* Query i sees key j if both exist and lowest <= j - i <= highest. */
typedef struct {
    int queries, keys;
    int lowest, highest;
} AttentionMask;

PORTABLE AttentionMask attention_mask(AttentionShape shape, int queries, int keys)
{
    int reach = (shape.window > 0 && shape.window < NO_WINDOW ? shape.window : NO_WINDOW) - 1;
    AttentionMask mask = {queries, keys, keys - queries - reach, keys - queries + (shape.causal ? 0 : reach)};

    return mask;
}

PORTABLE TokenRange range_within(int first, int end, int tokens)
{
    TokenRange range = {first > 0 ? first : 0, end < tokens ? end : tokens};

    return range;
}

/* By any of `count` queries. */
PORTABLE TokenRange keys_seen(AttentionMask mask, int first_query, int count)
{
    return range_within(first_query + mask.lowest, first_query + count + mask.highest, mask.keys);
}

/* Any of `count` keys. The range may be empty, or end before it starts. */
PORTABLE TokenRange queries_seeing(AttentionMask mask, int first_key, int count)
{
    return range_within(first_key - mask.highest, first_key + count - mask.lowest, mask.queries);
}

PORTABLE bool sees(AttentionMask mask, int query, int key)
{
    return query < mask.queries && key < mask.keys &&
           (unsigned)(key - query - mask.lowest) <= (unsigned)(mask.highest - mask.lowest);
}

/* Some queries against some keys. Either may go past the row's end, where nothing is seen. */
typedef struct {
    int first_query, queries, first_key, keys;
} ScoreTile;

PORTABLE bool hides_any(AttentionMask mask, ScoreTile tile)
{
    return !sees(mask, tile.first_query, tile.first_key + tile.keys - 1) ||
           !sees(mask, tile.first_query + tile.queries - 1, tile.first_key);
}

/* It may miss a tile that goes past the row's end. */
PORTABLE bool hides_all(AttentionMask mask, ScoreTile tile)
{
    TokenRange seen = keys_seen(mask, tile.first_query, tile.queries);

    return tile.first_key >= seen.end || tile.first_key + tile.keys <= seen.first;
}
