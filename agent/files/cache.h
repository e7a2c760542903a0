/*
 * The node's copies of inputs, each fetched once however many gangs need it. An input's name is "STORE/CHECKSUM" under
 * the agent's folder, in one of two stores. They are tidied only while no gang is being prepared.
 */
#pragma once

#include "syncset/protocol/transfer.h"

#define LASTING_STORE "cache"   /* Its files stay until they are old, or it is full. */
#define PASSING_STORE "passing" /* Its files are of use to one attempt only. */

typedef struct InputCache InputCache;
typedef struct CacheUser CacheUser;

/* It lasts as long as the process, and so must `folder`. */
InputCache *cache_new(const char *folder);
/* `transfers` is NULL while there is no controller. */
void cache_set_transfers(InputCache *cache, Transfers *transfers);

/* Nothing is deleted from the stores between these two. */
CacheUser *cache_enter(InputCache *cache, TaskDone fetched, void *data);
void cache_leave(CacheUser *user);

/* Returns whether the input is there, and marks it as used. It is for a worker, after cache_enter. */
bool cache_has(InputCache *cache, const char *name, int64_t bytes);
/*
 * Asks the controller for the inputs of a file set, and takes each out of the set when it has come. Calls `fetched`
 * when the set is empty, or an input has failed. Call it again on each new connection. The set must last until
 * cache_leave.
 */
void cache_fetch(CacheUser *user, json_t *missing);
