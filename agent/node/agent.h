/*
 * The agent of one controller on one node. It opens no TCP port, outlives its connection, and ends when it has neither
 * a connection nor a live gang. Its folder holds:
 *
 *   cache/, passing/   inputs by checksum (files/cache.h)
 *   gangs/             a folder for each gang (files/gang_folder.h)
 *   self-tests/        the verdicts on its GPUs
 *   agent.log          its standard error
 *
 * The user chooses where that folder is, and it may hang. So once the main loop runs, only workers touch it.
 */
#pragma once

/* Returns when the agent is idle. The caller holds the folder's lock, and has started no thread. */
void agent_serve(const char *folder, int listener);
