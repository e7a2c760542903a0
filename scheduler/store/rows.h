/* The `state` columns of the database, which hold what must survive of a job or a node besides its spec. */
#pragma once

#include "scheduler/core/cluster.h"

json_t *job_state_encode(const Job *job);
bool job_state_decode(Job *job, const json_t *state, GError **error);

extern const Codec node_state_codec;

/* A leftover's record is all that is stored of it. */
json_t *leftover_encode(const Job *leftover);
bool leftover_load(Cluster *cluster, const json_t *record, GError **error);
