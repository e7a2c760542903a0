/*
 * The books of the checkpoints that ranks have written and the controller has not yet taken. A node drops one only if
 * save_total_limit would drop it at home. If the rest fill the disk, the engine waits.
 */
#pragma once

#include "syncset/protocol/rank_messages.h"

typedef struct Spool Spool;

/* `limit` is the job's save_total_limit, or UNSET. */
Spool *spool_new(int64_t limit);
void spool_free(Spool *spool);

void spool_add(Spool *spool, const SavedReport *part);
void spool_remove(Spool *spool, const char *folder);
/* The save that the controller has read last is never evicted. */
void spool_mark_in_transit(Spool *spool, const char *folder);

/* Forgets the oldest save that is past the limit and not the best, and returns its folder for g_free; or NULL. */
char *spool_evict(Spool *spool);
