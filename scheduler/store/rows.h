/* The `state` columns of the database: what must survive of a job or a node, besides its spec. */
#pragma once

#include "scheduler/core/cluster.h"

json_t *job_state_to_json(const Job *job);
bool job_state_from_json(Job *job, const json_t *state);

json_t *node_state_to_json(const Node *node);
void node_state_from_json(Node *node, const json_t *state);
