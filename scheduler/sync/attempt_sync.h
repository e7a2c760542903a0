/*
 * The files of one live attempt, on the controller's side: what goes out to its nodes, and the logs, metrics,
 * checkpoints and outputs that come home. It keeps nothing that it cannot work out again from the nodes' journals,
 * which is how a restarted controller takes an attempt up.
 */
#pragma once

#include "scheduler/controller.h"
#include "scheduler/sync/merge.h"
#include "syncset/run/output_dir.h"

/* What comes from one node. */
typedef struct {
    const Member *member;
    char *journal_name; /* of our copy */
    int64_t journal_read;
    json_t *files; /* its logs' and journal's sizes, as it last reported them */
    bool ended;

    /* Of a command's output. A parcel is a journal's entry on changes made while it runs. */
    bool shared;        /* the node says that it writes in output_dir itself */
    json_t *announced;  /* entries of its journal that outputs.c has yet to take in */
    json_t *parcel;     /* the last, until it is delivered or given up */
    int64_t in_transit; /* the number of the parcel that the node last reported, or 0 */
    int64_t answered;   /* that of the last one delivered or given up */
    bool delivered;
    json_t *outputs; /* the entry on what is left when it has ended; NULL if it writes in output_dir itself */
    json_t *wanted;  /* the files of that, or else of the parcel, that have yet to come */
} Sender;

typedef struct {
    Controller *controller;
    int64_t job_id, attempt;
    char *key;
    char *logs; /* the attempt's folder in $SPIN_HOME */
    OutputDir folder;
    GHashTable *on_offer; /* paths of inputs outside the blob folder, by checksum */
    GPtrArray *senders;
    Writer *writers;     /* one for each sender */
    GHashTable *errands; /* fetches, by local path */
    GPtrArray *saves;    /* checkpoints announced and not yet committed, by step */
    GError *last_error;  /* the last reason why a result did not come home */

    bool opened;    /* or being opened */
    bool disowned;  /* output_dir is not ours to write in */
    bool busy;      /* a background task is running; there is one at a time */
    bool mirroring; /* a task is to bring TensorBoard's events up to date, and the journals wait for it */
    bool closing, closed;
} Courier;

/* courier.c */
Courier *courier_of(Controller *controller, const Job *job);
void courier_open(Courier *courier);
void courier_close(Courier *courier);
void couriers_take_status(const char *node, const GangReport *report, void *controller);
/* Frees those whose attempts are over, and their folders' locks. */
void couriers_retire(Controller *controller);
/* Fetches, commits or closes, as far as it now can. */
void courier_advance(Courier *courier);
Job *courier_job(const Courier *courier);
/* To that node; or NULL. */
void courier_send(const Courier *courier, const char *node, json_t *message);
Transfers *courier_link(const Courier *courier, const Sender *sender);

typedef enum {
    FILE_HERE,
    FILE_COMING,
    FILE_LOST,
} Whereabouts;

/* Gets the file `name` of the gang's folder on a node to `path`. */
Whereabouts courier_fetch(Courier *courier, const Sender *sender, const char *name, const char *path, int64_t bytes,
                          bool urgent);
/* Ends and forgets the fetches from a node's folder `name`, which were to go to the folder `path`. */
void courier_drop_fetches(Courier *courier, const Sender *sender, const char *name, const char *path);

/* launch.c */
/* A message about the attempt. Takes `members`, its other keys, which may be NULL. */
json_t *courier_message(const Courier *courier, const char *type, json_t *members);
json_t *want_message(int64_t job, int64_t attempt, DesiredState desired);
void courier_tell(Courier *courier, const char *node);
/* The path of an input, or NULL; for g_free. */
char *couriers_find_input(const Controller *controller, const char *checksum);

/* outputs.c */
/* Fetches and delivers parcels, and once the journals have told all, fetches the rest. Returns whether more is due. */
bool outputs_advance(Courier *courier, bool all_is_told);
/* For each report of a node: it may not have had the answer to its parcel. */
void outputs_take_status(Courier *courier, Sender *sender, const json_t *status);
/* Makes the nodes' last changes in output_dir; for a thread. */
bool outputs_merge(const Courier *courier, GError **error);
/* Whether all came home that should have. Of ranks that have not `finished`, a lost node's output is not expected. */
bool outputs_check(const Courier *courier, bool finished, GError **error);
/* After a shortfall: has the nodes keep their copies, and says so in it. */
void outputs_leave_on_nodes(const Courier *courier, GError **shortfall);

/* saves.c */
void saves_take_report(Courier *courier, const Sender *sender, json_t *saved);
/* Returns whether a whole checkpoint is still on its way. */
bool saves_advance(Courier *courier);
void save_free(void *save);
