#include "syncset/base/background.h"

#include "syncset/base/files.h"

/* They end after 15 seconds without a task. */
#define IDLE_THREADS 32

typedef struct {
    TaskWork work;
    TaskDone done;
    void *data;
    GError *error;
} Task;

static gboolean finish(void *pointer)
{
    g_autofree Task *task = pointer;

    if (task->done)
        task->done(task->data, task->error);
    g_clear_error(&task->error);
    return G_SOURCE_REMOVE;
}

static void run(void *pointer, void *unused)
{
    Task *task = pointer;

    task->work(task->data, &task->error);
    g_idle_add_full(G_PRIORITY_DEFAULT, finish, task, NULL);
}

/* GLib's pools share their idle threads, so a worker has no thread while it has no task. */
static GThreadPool *pool_new(int most_threads)
{
    /* GLib keeps only two by default, so a few short jobs at once would keep starting new ones. */
    g_thread_pool_set_max_unused_threads(IDLE_THREADS);
    return g_thread_pool_new(run, NULL, most_threads, false, NULL);
}

static void push(GThreadPool *pool, Task task)
{
    g_thread_pool_push(pool, g_memdup2(&task, sizeof task), NULL);
}

void run_in_background(TaskWork work, TaskDone done, void *data)
{
    /* It is unbounded, unlike GTask's, since one job's stuck disk must not hold up the others. */
    static GThreadPool *pool;

    if (g_once_init_enter(&pool))
        g_once_init_leave(&pool, pool_new(-1));
    push(pool, (Task){work, done, data});
}

Worker *worker_new(void)
{
    return (Worker *)pool_new(1);
}

void worker_run(Worker *worker, TaskWork work, TaskDone done, void *data)
{
    push((GThreadPool *)worker, (Task){work, done, data});
}

void worker_free(Worker *worker)
{
    g_thread_pool_free((GThreadPool *)worker, false, false);
}

static bool remove_path(void *path, GError **error)
{
    g_autofree char *owned = path;

    return remove_tree(owned, error);
}

void remove_in_background(const char *path)
{
    run_in_background(remove_path, NULL, g_strdup(path));
}
