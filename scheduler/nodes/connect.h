/* Reaching a node's agent: logging in, installing it if need be, and attaching to it. Blocks, so it runs on a thread.
 */
#pragma once

#include "scheduler/nodes/ssh/ssh.h"

typedef struct {
    NodeSpec *spec;
    const char *home, *controller_id, *agent_path;
    char *ssh_agent; /* its socket, or NULL */

    SshStream stream;
    char *address, *controller_address; /* the two ends of the SSH connection, as the node sees them */
} Dial;

/* On success the stream speaks the wire protocol. */
bool dial_agent(Dial *dial, GError **error);
