/*
 * The shell around the core: one main loop that turns sockets, threads and the clock into events, commits what the core
 * makes of them, and only then acts. It may be killed at any moment; stopping it is no different.
 */
#pragma once

#include "scheduler/sync/file_sync.h"

typedef struct {
    State *state;
    char *home;
    char *ssh_agent; /* the socket of the last spinctl that had one: logins come and go while we run */
    Store *store;
    Cluster *cluster;
    Links *links;
    FileSync *files;
    GPtrArray *clients;
    GMainLoop *loop;
    GError *fatal; /* the store failed: nothing more may be acted on */
} Controller;

/* Runs until it is told to stop. If another controller serves `home`, fails with SPIN_ERROR_UNREACHABLE. */
bool controller_run(const char *home, GError **error);

/* The cluster, at the present time, for an event to be given to. */
Cluster *controller_cluster(Controller *controller);
/* Settles, commits and acts. Returns whether the commit succeeded. */
bool controller_commit(Controller *controller);

/* clients.c */
void clients_listen(Controller *controller, int listener);
/* Tells those who watch a job what has changed. */
void clients_update(Controller *controller);
