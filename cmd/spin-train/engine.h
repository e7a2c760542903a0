/* This process's rank of the engine, on a thread beside the main loop. */
#pragma once

#include "cmd/spin-train/messages.h"

/* It is called on the main loop with each encoded ToLeader, the last of which is `ended`. */
typedef void (*ReportHandler)(json_t *report, void *data);

/* From here on, SIGTERM, SIGUSR1 and the like mean ORDER_STOP. */
void engine_start(const EngineSetup *setup, int rank, ReportHandler on_report, void *data);
void engine_order(RankOrder order);
