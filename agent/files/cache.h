/*
 * The node's copies of inputs, each fetched once however many gangs need it. It removes those that the controller says
 * no job needs, and trims the rest while no gang is being prepared. cache_store.h says how they are named.
 */
#pragma once

#include "agent/files/cache_store.h"
#include "syncset/protocol/messages.h"
#include "syncset/protocol/transfer.h"

typedef struct InputCache InputCache;
typedef struct CacheUser CacheUser;

/* It lasts as long as the process, and so must `folder`. */
InputCache *cache_new(const char *folder);
/* `transfers` is NULL while there is no controller. */
void cache_set_transfers(InputCache *cache, Transfers *transfers);

/* Nothing that cache_has was asked for is removed between these two. Leaving ends the fetches that nobody else needs.
 */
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

typedef void (*TidyDone)(const TidyResult *result, void *data);

/* Fetches the request's list, and removes the inputs that it lacks. If the connection is lost first, nothing happens.
 */
void cache_tidy(InputCache *cache, const TidyRequest *request, TidyDone done, void *data);
/* Returns whether it is removing inputs, and a TidyDone is yet to be called. */
bool cache_is_tidying(const InputCache *cache);
