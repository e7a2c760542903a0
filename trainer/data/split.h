/*
 * Holds out a share of the rows, and samples what is in each part. Both take an exact number and keep the rows' order.
 * That needs the total, so the rows wait on disk. Running text is drawn by the block.
 */
#pragma once

#include "trainer/data/row_output.h"

typedef enum {
    PART_MAIN,
    PART_HELD_OUT,
    N_PARTS,
} Part;

typedef struct {
    double held_out_fraction;
    int64_t max_rows; /* of each part; 0 for all */
    int64_t seed;
} DrawRules;

static inline int draw_parts(const DrawRules *rules)
{
    return rules->held_out_fraction > 0 ? N_PARTS : 1;
}

static inline bool draw_is_needed(const DrawRules *rules)
{
    return rules->held_out_fraction > 0 || rules->max_rows > 0;
}

typedef struct Draw Draw;

/* `outputs` has one for each part. The rows wait next to the file `beside`. */
Draw *draw_new(const DrawRules *rules, int block_length, RowOutput *const *outputs, const char *beside, GError **error);
void draw_free(Draw *draw);

bool draw_add(Draw *draw, Piece piece, const int32_t *ids, GError **error);
/* Adds the chosen rows to the outputs, and counts the others there. */
bool draw_finish(Draw *draw, GError **error);
