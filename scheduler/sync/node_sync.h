/*
 * The part of an AttemptSync that fetches from one node: it follows the node's logs and journal, and knows how far each
 * file has come. Callers ask for a file again after every event, and each is fetched only when that is needed.
 */
#pragma once

#include "scheduler/sync/commands.h"

typedef struct NodeSync NodeSync;

/* The state of several files is the greatest of theirs. */
typedef enum {
    FETCH_DONE,
    FETCH_PENDING,
    FETCH_FAILED,
} FetchState;

NodeSync *node_sync_new(Outbox *outbox, const Job *job, int index);
void node_sync_free(NodeSync *node);

void node_sync_take_report(NodeSync *node, const GangReport *report);
void node_sync_take_fetch_end(NodeSync *node, const char *name, const GError *error);
void node_sync_take_disconnection(NodeSync *node);
/* Some of the journal cannot be had or understood. This fails the attempt, unless the node is lost anyway. */
void node_sync_take_journal_error(NodeSync *node, const GError *error);
/* Notes whether some of the journal has come, and has yet to be read. */
void node_sync_take_journal_rest(NodeSync *node, bool has_more);

/* Says whether the fetches that follow get only what others leave of the link. */
void node_sync_set_background(NodeSync *node, bool is_background);
/* `staged` is the file's place in the staging folder. FETCH_FAILED is final, and sets `error`. */
FetchState node_sync_fetch(NodeSync *node, const char *name, const char *staged, int64_t bytes, GError **error);
/* Cancels and forgets the fetches from one of the node's folders. */
void node_sync_forget_folder(NodeSync *node, const char *folder);
/* Returns whether more of the logs or the journal may come. */
bool node_sync_follow_logs(NodeSync *node);

/* Whether the node has a log that could not be brought home. */
bool node_sync_lacks_logs(const NodeSync *node);
/* Whether more of the journal is on its way, or has come and is yet to be read. */
bool node_sync_awaits_journal(const NodeSync *node);
bool node_sync_has_reported(const NodeSync *node);
bool node_sync_has_ended(const NodeSync *node);
const GError *node_sync_journal_error(const NodeSync *node);
