/*
 * DPO's reference is the model as the spec starts it. No rank holds it beside the one that trains: the gang computes
 * its log-probabilities beforehand, and every checkpoint has them. What a later attempt lacks, as for a new validation
 * set, it computes from the starting weights again, before it loads the checkpoint's.
 */
#pragma once

#include "trainer/loop/rank.h"

/* Gives a rank that has its rows and its device a reference, with what the checkpoint holds. That may be NULL. */
bool reference_open(Trainer *rank, const Checkpoint *checkpoint, GError **error);
void reference_close(Trainer *rank);

/* Whether it has every pair that the rest of the run will meet. All ranks get the same answer. */
bool reference_is_complete(Trainer *rank);
/* Computes the others, unless the gang agrees to stop first. The rank must hold the starting weights. */
bool reference_complete(Trainer *rank, const json_t *config, const Origin *start, GError **error);

/* Call it before running the rows of one of the rank's files. Without a reference it does nothing. */
void reference_select(const Trainer *rank, const RowFile *file);
