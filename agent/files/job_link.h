/*
 * The link through which a command reaches its files is in a temporary folder, which anybody may clean. A script that
 * then creates $SPIN_OUTPUT_DIR gets a real folder in the link's place. All of this is for a worker.
 */
#pragma once

#include "agent/files/gang_folder.h"

/* Keeps the link from looking old, and puts it back if it is gone. Fails if something has taken its place. */
bool job_link_renew(const GangFolder *gang, GError **error);
/* Once the command has ended, moves what it wrote in the link's place among its other files. */
bool job_link_recover(const GangFolder *gang, GError **error);
