/* This process's rank of the engine, on a thread beside the main loop. */
#pragma once

#include "trainer/loop/train.h"

/*
 * `start` is rank 0's message of that name. `hear` gets, on the main loop, the reports of trainer/loop/train.h and at
 * last
 * {"type": "ended", "end": RankEnd, "error", "exit_code"}. From now on SIGTERM and SIGINT mean ORDER_STOP.
 */
void engine_start(json_t *start, int rank, void (*hear)(json_t *report, void *data), void *data);
void engine_order(RankOrder order);
