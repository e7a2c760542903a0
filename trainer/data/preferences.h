/* Turns a prompt with its chosen and its rejected answer into a row of ROWS_PAIRED, as TRL's DPOTrainer does. */
#pragma once

#include "trainer/data/example.h"

/* Appends the piece's tokens to the example's `ids`. */
bool preference_encode(Example *example, const RowContent *content, Piece *piece, GError **error);
