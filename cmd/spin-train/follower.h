/* Any rank but 0. It passes rank 0's orders to its engine, and the engine's reports to rank 0. */
#pragma once

#include "cmd/spin-train/run.h"

G_NORETURN void follow(const Run *run);
