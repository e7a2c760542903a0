/* What `apply` and the opening of an attempt do under a controller. */
#pragma once

#include "cmd/spin-train/run.h"
#include "syncset/run/output_dir.h"

/*
 * Prepares the data, judges the spec against the checkpoints, opens output_dir, and puts the inputs where all ranks see
 * them. It is slow. `folder` is initialized if its `token` is set, even after a failure. It adds sentences to the
 * file's notes. `supervisors` are those of all the ranks' Launchers.
 */
bool open_run(OutputDir *folder, const Run *run, const GPtrArray *supervisors, GError **error);
char *inputs_folder(const OutputDir *folder);
