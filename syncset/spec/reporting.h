/* What `report_to` and `logging_dir` ask for. */
#pragma once

#include "syncset/spec/spec.h"

/* Gives `report_to` one spelling: [], [tensorboard], [wandb], or null if it is left out. */
void reporting_settle(json_t *args);

/* The folder that holds the job's TensorBoard run, for g_free; NULL if it has none. */
char *reporting_folder(const SyncSet *spec);
/* A sentence with the command that uploads the run, for g_free; NULL unless the spec reports to wandb. */
char *reporting_wandb_advice(const SyncSet *spec);
