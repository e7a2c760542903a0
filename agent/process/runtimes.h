/* The kinds of rank. Each runs in the supervisor's child, and returns its exit code. */
#pragma once

#include "agent/process/supervisor_messages.h"

int run_engine_rank(const SupervisorSetup *setup, _Atomic RankOrder *order);
int run_command_rank(const CommandSetup *command, GStrv env);

/* For the supervisor, after the command has ended. It reports the cause if the program never started. */
void explain_command_exit(const CommandSetup *command, int wait_status);
