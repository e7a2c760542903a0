/*
 * Commands may share an output_dir, but one must never start from another's working folder. So work/ belongs to the job
 * that .spin/work-owner names, and each other job has work-NAME/.
 */
#pragma once

#include "syncset/spec/spec.h"

/* Returns work-NAME, for g_free, or NULL if the job has work/. That becomes its own if it is nobody's. */
char *work_name_claim(const SyncSet *spec);
