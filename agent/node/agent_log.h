/* agent.log, the agent's standard error. At 1 MiB it becomes agent.log.1, and replaces the one before. */
#pragma once

/* Points standard error at it. If it cannot be opened, standard error stays as it is. */
void agent_log_open(const char *folder);
/* From here on g_printerr only queues its line, and drops it if many wait, since the folder may hang. */
void agent_log_write_in_background(void);
