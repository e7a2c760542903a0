/* Which columns of a file `predict` reads: those that the user names, or else those that training read. */
#pragma once

#include "trainer/data/settings.h"
#include "trainer/model/families/kind.h"

/* Refuses stated columns that are not for this kind of model, or that exclude each other. */
bool columns_check(const DataSpec *stated, const ModelKind *kind, GError **error);

/*
 * Returns an array of DataSpec, likeliest first, with one for each entry that was trained or validated on, since each
 * may have its own columns. They borrow from both specs, of which `trained` may be NULL.
 */
GArray *columns_candidates(const DataSpec *stated, const DataSpec *trained);
/* The result has what layout_new() reads. */
CorpusSettings columns_settings(const DataSpec *candidate, const ModelKind *kind);

/* Has a message about a field, such as data.text, name its option instead. */
void columns_reword(GError *error);
