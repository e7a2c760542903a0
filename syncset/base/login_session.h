/* Outliving a login under systemd-logind, which with KillUserProcesses=yes kills all that is in the session's scope. */
#pragma once

/*
 * Moves this process to a scope of the user's service manager, as `systemd-run --user --scope` would have started it.
 * It does so only if the user lingers, since that manager otherwise ends with the last login, and only out of a
 * session, never out of a service or a Slurm job. Call it before forking anything. `name` begins the scope's name.
 */
void login_session_leave(const char *name);
