/* What `apply` and the opening of an attempt do under a controller. */
#pragma once

#include "cmd/spin-train/spec_file.h"
#include "syncset/run/judge.h"
#include "syncset/run/output_dir.h"

/*
 * Prepares the data, judges the spec against the checkpoints, opens output_dir, and puts the inputs where all ranks see
 * them. It is slow. `folder` is initialized if its `token` is set, even after a failure. It adds sentences to the
 * file's notes.
 */
bool open_run(OutputDir *folder, const SpecFile *file, ApplyMode mode, GError **error);
char *inputs_folder(const OutputDir *folder);
