#include "agent/files/cache.h"

#include <glib/gstdio.h>
#include <stdatomic.h>
#include <utime.h>

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"

#define CACHE_BYTES (INT64_C(32) << 30)
#define CACHE_SECONDS (14 * 86400)
/* The cache may hold many files, and jobs may be short. It is tidied sooner whenever it has grown. */
#define TIDY_GAP_US (INT64_C(3600) * G_USEC_PER_SEC)

struct InputCache {
    const char *folder;
    Transfers *transfers;
    GPtrArray *users;
    GPtrArray *workers; /* Each user that fetches gets one, and so a window that a hung source elsewhere cannot fill. */
    GHashTable *arrivals; /* It has the Arrivals by name, since the cache was last idle. */

    atomic_int holds; /* It counts the users, and the arrivals that are being verified. */
    _Atomic int64_t tidy_at_us;
    GMutex tidying;
};

struct CacheUser {
    InputCache *cache;
    TaskDone fetched;
    void *data;
    json_t *missing;
    Worker *worker; /* It is the cache's, since other users may wait for its fetches. */
};

/* An input that has come whole. */
typedef struct {
    InputCache *cache;
    bool is_stored; /* Until then it is being verified. */
    char name[];
} Arrival;

typedef struct {
    char *path;
    int64_t bytes, used_at;
} CachedFile;

static bool list_cached(const char *path, const char *name, const struct stat *status, void *files, GError **error)
{
    CachedFile file = {g_strdup(path), status->st_size, status->st_mtime};

    g_array_append_val((GArray *)files, file);
    return true;
}

static int newest_first(const void *a, const void *b)
{
    int64_t first = ((const CachedFile *)a)->used_at, second = ((const CachedFile *)b)->used_at;

    return (first < second) - (first > second);
}

static void evict(const char *store)
{
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(CachedFile));
    int64_t now = g_get_real_time() / G_USEC_PER_SEC, total = 0;

    walk_files(store, "", &(Walk){list_cached, files}, NULL);
    g_array_sort(files, newest_first);
    for (guint i = 0; i < files->len; i++) {
        const CachedFile *file = &g_array_index(files, CachedFile, i);

        total += file->bytes;
        /* The newest stays even if it is over the limit alone. */
        if (now - file->used_at > CACHE_SECONDS || (total > CACHE_BYTES && i > 0))
            g_unlink(file->path);
        g_free(file->path);
    }
}

/* A user who enters before this begins calls it off, and one who enters later waits for its end in cache_has. */
static bool tidy(void *data, GError **error)
{
    InputCache *cache = data;
    g_autofree char *passing = g_build_filename(cache->folder, PASSING_STORE, NULL);
    g_autofree char *lasting = g_build_filename(cache->folder, LASTING_STORE, NULL);

    g_mutex_lock(&cache->tidying);
    if (cache->holds == 0) {
        cache->tidy_at_us = g_get_monotonic_time() + TIDY_GAP_US;
        remove_tree(passing, NULL);
        evict(lasting);
    }
    g_mutex_unlock(&cache->tidying);
    return true;
}

bool cache_has(InputCache *cache, const char *name, int64_t bytes)
{
    g_autofree char *path = g_build_filename(cache->folder, name, NULL);

    g_mutex_lock(&cache->tidying);
    g_mutex_unlock(&cache->tidying);
    if (file_size(path) != bytes)
        return false;
    g_utime(path, NULL);
    return true;
}

static void drop_hold(InputCache *cache)
{
    if (--cache->holds > 0)
        return;
    g_hash_table_remove_all(cache->arrivals);
    if (cache->transfers)
        transfers_cancel(cache->transfers, "");
    g_ptr_array_set_size(cache->workers, 0);
    if (g_get_monotonic_time() >= cache->tidy_at_us)
        run_in_background(tidy, NULL, cache);
}

InputCache *cache_new(const char *folder)
{
    InputCache *cache = g_new0(InputCache, 1);

    cache->folder = folder;
    cache->workers = g_ptr_array_new_with_free_func((GDestroyNotify)worker_free);
    cache->users = g_ptr_array_new();
    cache->arrivals = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    run_in_background(tidy, NULL, cache);
    return cache;
}

void cache_set_transfers(InputCache *cache, Transfers *transfers)
{
    cache->transfers = transfers;
}

CacheUser *cache_enter(InputCache *cache, TaskDone fetched, void *data)
{
    CacheUser *user = g_memdup2(&(CacheUser){cache, fetched, data}, sizeof *user);

    cache->holds++;
    g_ptr_array_add(cache->users, user);
    return user;
}

void cache_leave(CacheUser *user)
{
    g_ptr_array_remove(user->cache->users, user);
    drop_hold(user->cache);
    g_free(user);
}

static char *partial_path(const InputCache *cache, const char *name)
{
    return g_strconcat(cache->folder, "/", name, ".part", NULL);
}

static void tell_users(InputCache *cache, const char *name, const GError *error)
{
    g_autoptr(GPtrArray) users = g_ptr_array_copy(cache->users, NULL, NULL);

    FOR_EACH (CacheUser, user, users)
        if (json_object_del(user->missing, name) == 0 && (error || json_object_size(user->missing) == 0))
            user->fetched(user->data, error);
}

static bool verify_and_store(void *data, GError **error)
{
    const Arrival *arrival = data;
    g_autofree char *path = partial_path(arrival->cache, arrival->name), *store = g_path_get_dirname(path);
    Blob blob;

    return blob_store_move(store, path, &blob, error) &&
           (g_str_has_suffix(arrival->name, blob.checksum.hex) ||
            fail(error, SPIN_ERROR_DAMAGED, "an input does not match its checksum (%s)", arrival->name));
}

static void on_stored(void *data, const GError *error)
{
    Arrival *arrival = data;
    InputCache *cache = arrival->cache;

    arrival->is_stored = !error;
    tell_users(cache, arrival->name, error);
    if (error)
        g_hash_table_remove(cache->arrivals, arrival->name);
    drop_hold(cache);
}

static void on_fetched(const char *name, const GError *error, void *owner)
{
    InputCache *cache = owner;

    if (error) {
        tell_users(cache, name, error);
        return;
    }

    Arrival *arrival = g_malloc0(sizeof *arrival + strlen(name) + 1);
    arrival->cache = cache;
    g_stpcpy(arrival->name, name);
    g_hash_table_replace(cache->arrivals, arrival->name, arrival);
    cache->holds++;
    run_in_background(verify_and_store, on_stored, arrival);
}

void cache_fetch(CacheUser *user, json_t *missing)
{
    InputCache *cache = user->cache;
    g_autoptr(json_t) wanted = json_copy(missing);

    user->missing = missing;
    if (!user->worker)
        g_ptr_array_add(cache->workers, user->worker = worker_new());
    cache->tidy_at_us = 0;
    FOR_FILES (file, wanted) {
        const Arrival *arrival = g_hash_table_lookup(cache->arrivals, file.name);
        g_autofree char *path = partial_path(cache, file.name);

        /* It may have come for another gang while this one was finding out what it lacks. */
        if (arrival && arrival->is_stored)
            json_object_del(missing, file.name);
        else if (!arrival)
            transfers_request(cache->transfers, &(FetchRequest){file.name, path, file.bytes, .done = on_fetched,
                                                                .owner = cache, .worker = user->worker});
    }
    if (json_object_size(missing) == 0)
        user->fetched(user->data, NULL);
}
