/* A gang's commands on their way through threads, and the count of what they hold in memory meanwhile. */
#pragma once

#include "agent/gang/gang.h"
#include "syncset/base/background.h"

typedef struct {
    void (*handle)(const GangEvent *event, void *data);
    /* It is called last, so it may free the gang once the backlog is 0. */
    void (*backlog_changed)(void *data);
    void *data;
    int64_t backlog_bytes;
} GangTasks;

/* Its work fills in the event that answers it. It owns `json`, `text` and the answer's `files`. */
typedef struct GangTask GangTask;
struct GangTask {
    bool (*work)(GangTask *task, GError **error);
    void *owner;
    GangEvent answer;
    void (*then)(GangTask *task); /* It runs on the main loop in place of handling the answer. */
    json_t *json;
    void *text;
    size_t bytes;
    int64_t number;
    GArray *supervisors;
    GangTasks *tasks;
};

/* A task without a worker gets a thread of its own. */
void gang_tasks_submit(GangTasks *tasks, Worker *worker, GangTask task);
