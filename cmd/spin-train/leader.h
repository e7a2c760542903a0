/*
 * Rank 0. Beside training, it does the controller's work for one attempt: it opens output_dir, starts the ranks,
 * commits their saves and exports the model. The launcher does the restarting.
 */
#pragma once

#include "cmd/spin-train/run.h"

G_NORETURN void lead(const Run *run);
