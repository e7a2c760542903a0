/*
 * Keeps NCCL from hanging a rank. A thread of its own finds the peers and connects to them, and then watches for an
 * error, a lost peer, an order to halt and a deadline. On any of them it aborts the communicator, which frees the rank
 * wherever it is blocked on the device. That thread does not call CUDA, whose locks the blocked one may hold.
 */
#pragma once

#include "trainer/comm/collectives.h"

typedef struct NcclWatchdog NcclWatchdog;

/* Takes the communicator. */
NcclWatchdog *nccl_watchdog_new(const ProcessGroup *group, Communicator *communicator, int64_t timeout_us);
/* Call this only once the rank has left. */
void nccl_watchdog_free(NcclWatchdog *watchdog);

/* The communicator is the caller's between these two. After a failure they return false, and nothing is queued. */
bool nccl_watchdog_begin_group(NcclWatchdog *watchdog);
bool nccl_watchdog_end_group(NcclWatchdog *watchdog);

/* Call this when every group has run. */
void nccl_watchdog_clear_deadline(NcclWatchdog *watchdog);
/* Call this after clearing the deadline. */
void nccl_watchdog_leave(NcclWatchdog *watchdog);
void nccl_watchdog_abandon(NcclWatchdog *watchdog);
/* It is busy while it connects or leaves. Work that had run before a call that does not fail has its true results. */
CollectivesState nccl_watchdog_state(NcclWatchdog *watchdog, GError **error);
