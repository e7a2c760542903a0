/* The books of the checkpoints that ranks have written and the controller has not yet taken. */
#pragma once

#include "syncset/protocol/rank_messages.h"

typedef struct Spool Spool;

Spool *spool_new(void);
void spool_free(Spool *spool);

void spool_add(Spool *spool, const SavedReport *part);
void spool_remove(Spool *spool, const char *folder);
/* The save that the controller has read last is never evicted. */
void spool_mark_in_transit(Spool *spool, const char *folder);

/* Returns whether there are more than the newest few, which always stay. */
bool spool_has_spare_saves(const Spool *spool);
/*
 * If the saves take too much of a disk that has `free_bytes` left, which may be UNSET, this forgets the oldest that is
 * not the best, adds its size to `free_bytes`, and returns its folder for g_free. Otherwise it returns NULL.
 */
char *spool_evict(Spool *spool, int64_t *free_bytes);
