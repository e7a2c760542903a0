/* Estimates the memory that a prepared run will take, and finds settings that need less. */
#pragma once

#include "syncset/run/plan.h"
#include "trainer/prepare/prepare.h"

/* Returns the plan of a training job, before it is judged. */
Plan *plan_training(const SyncSet *spec, const Prepared *prepared);
