#include "syncset/base/background.h"

#include "syncset/base/files.h"

typedef struct {
    bool (*work)(void *data, GError **error);
    void (*done)(void *data, const GError *error);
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

void run_in_background(bool (*work)(void *data, GError **error), void (*done)(void *data, const GError *error),
                       void *data)
{
    /* Unbounded, unlike GTask's: one job's stuck disk must not hold up the others. */
    static GThreadPool *pool;
    Task *task = g_new(Task, 1);

    pool = pool ?: g_thread_pool_new(run, NULL, -1, false, NULL);
    *task = (Task){work, done, data};
    g_thread_pool_push(pool, task, NULL);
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
