/* The cell of a row that has several labels, or numbers in place of a class. */
#pragma once

#include "trainer/tokenizer/common/text.h"

bool label_cell_has_brackets(const char *cell);
/*
 * Cuts a cell into its items: a list as JSON, Python or NumPy prints it, or items between commas, semicolons or bars.
 * The cell must have no white space around it.
 */
GStrv label_cell_split(const char *cell);
/* Whether there are items, and all are -1, which marks a row without labels. */
bool label_items_are_marks(GStrv items);
/* Accepts true and false too, and NaN and the infinities. */
bool label_item_number(const char *item, double *value);
