/* The node's cache, with this test as the controller that serves it. SPIN_CACHE_FILES sets the number of small inputs.
 */
#include "agent/files/cache.h"

#include <sys/socket.h>

#include "syncset/base/files.h"
#include "tests/unit/test_folder.h"

typedef struct {
    Wire *wire;
    Transfers *transfers;
} Side;

typedef struct {
    Side node, home;
    Worker *reader;
    InputCache *cache;
    char *folder;
    int pieces_read;
} Bench;

typedef struct {
    CacheUser *user;
    json_t *missing;
    bool is_fetched;
} Preparing;

static void on_frame(const Frame *frame, void *side)
{
    g_assert_true(transfers_take_frame(((Side *)side)->transfers, frame, NULL));
}

static char *find_blob(const char *name, Worker **worker, void *data)
{
    Bench *bench = data;

    bench->pieces_read++;
    *worker = bench->reader;
    return g_build_filename(bench->folder, strchr(name, '/'), NULL);
}

/* A cache lasts as long as the process. */
static Bench *bench_new(void)
{
    static const WireHandlers handlers = {on_frame};
    static Bench benches[4], *next = benches;
    Bench *bench = next++;
    int sockets[2];

    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    *bench = (Bench){{wire_new(sockets[0], &handlers, &bench->node)},
                     {wire_new(sockets[1], &handlers, &bench->home)},
                     worker_new(),
                     .folder = g_strdup(test_folder())};
    bench->node.transfers = transfers_new(bench->node.wire, find_blob, bench);
    bench->home.transfers = transfers_new(bench->home.wire, find_blob, bench);
    bench->cache = cache_new(bench->folder);
    cache_set_transfers(bench->cache, bench->node.transfers);
    return bench;
}

static Blob offer(const Bench *bench, const char *text)
{
    g_autoptr(Hasher) hasher = hasher_new();

    hasher_add(hasher, text, strlen(text));

    Blob blob = hasher_result(hasher);
    g_autofree char *path = g_build_filename(bench->folder, blob.checksum.hex, NULL);
    g_assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    return blob;
}

static char *cached_path(const Bench *bench, Blob blob, const char *suffix)
{
    return g_strconcat(bench->folder, "/" LASTING_STORE "/", blob.checksum.hex, suffix, NULL);
}

static int64_t cached_bytes(const Bench *bench, Blob blob, const char *suffix)
{
    g_autofree char *path = cached_path(bench, blob, suffix);

    return file_size(path);
}

static void on_fetched(void *gang, const GError *error)
{
    g_assert_no_error(error);
    ((Preparing *)gang)->is_fetched = true;
}

static void prepare(Bench *bench, Preparing *gang, const Blob *blobs, int count)
{
    *gang = (Preparing){cache_enter(bench->cache, on_fetched, gang), json_object()};
    for (const Blob *blob = blobs; blob < blobs + count; blob++) {
        g_autofree char *name = g_build_filename(LASTING_STORE, blob->checksum.hex, NULL);

        if (!cache_has(bench->cache, name, blob->bytes))
            json_object_set_new(gang->missing, name, blob_to_json(blob));
    }
    cache_fetch(gang->user, gang->missing);
}

static void await(const bool *condition)
{
    while (!*condition)
        g_main_context_iteration(NULL, true);
}

static void leave(Preparing *gang)
{
    cache_leave(gang->user);
    json_decref(gang->missing);
}

static void test_many_small_inputs_come_once_and_a_damaged_one_again(void)
{
    Bench *bench = bench_new();
    int count = (int)g_ascii_strtoll(g_getenv("SPIN_CACHE_FILES") ?: "1500", NULL, 10);
    g_autofree Blob *blobs = g_new(Blob, count);
    Preparing first, second;

    for (int i = 0; i < count; i++) {
        g_autofree char *text = g_strdup_printf("%d", 1000 + i);

        blobs[i] = offer(bench, text);
    }
    prepare(bench, &first, blobs, count);
    prepare(bench, &second, blobs, count);
    await(&first.is_fetched);
    await(&second.is_fetched);
    leave(&first);
    leave(&second);
    g_assert_cmpint(bench->pieces_read, ==, count);

    g_autofree char *path = cached_path(bench, blobs[7], "");
    g_assert_true(g_file_set_contents(path, "\0\0\0\0", 4, NULL));
    prepare(bench, &first, blobs, count);
    await(&first.is_fetched);
    leave(&first);
    g_assert_cmpint(bench->pieces_read, ==, count + 1);
}

static void test_leaving_ends_only_the_fetches_that_nobody_else_needs(void)
{
    Bench *bench = bench_new();
    g_autofree char *small = g_strnfill(2 << 20, 's'), *middle = g_strnfill(8 << 20, 'm'),
                    *large = g_strnfill(16 << 20, 'l');
    Blob blobs[] = {offer(bench, middle), offer(bench, small), offer(bench, large)};
    Preparing cancelled, other;

    prepare(bench, &cancelled, blobs, 2);
    prepare(bench, &other, blobs + 1, 2);
    leave(&cancelled);
    await(&other.is_fetched);
    leave(&other);
    g_assert_cmpint(cached_bytes(bench, blobs[1], ""), ==, blobs[1].bytes);
    g_assert_cmpint(cached_bytes(bench, blobs[0], ""), ==, -1);
    g_assert_cmpint(cached_bytes(bench, blobs[0], PARTIAL_SUFFIX), <, 1 << 20);
}

static void on_tidied(const TidyResult *result, void *is_done)
{
    g_assert_cmpstr(result->error, ==, NULL);
    *(bool *)is_done = true;
}

static void tidy(Bench *bench, Blob list)
{
    bool is_done = false;

    cache_tidy(bench->cache, &(TidyRequest){1, list.checksum.hex, list.bytes}, on_tidied, &is_done);
    await(&is_done);
}

static void test_tidying_spares_what_a_gang_is_about_to_use_until_it_leaves(void)
{
    Bench *bench = bench_new();
    Blob blobs[] = {offer(bench, "needed"), offer(bench, "unused"), offer(bench, "in use")};
    Blob list = offer(bench, blobs[0].checksum.hex);
    Preparing gang;

    prepare(bench, &gang, blobs, 3);
    await(&gang.is_fetched);
    leave(&gang);
    /* This also waits for the trim that was due. */
    cache_tidy(bench->cache, &(TidyRequest){.dry_run = true}, on_tidied, &(bool){false});
    while (cache_is_tidying(bench->cache))
        g_main_context_iteration(NULL, true);

    prepare(bench, &gang, blobs + 2, 1);
    tidy(bench, list);
    g_assert_cmpint(cached_bytes(bench, blobs[1], ""), ==, -1);
    g_assert_cmpint(cached_bytes(bench, blobs[2], ""), ==, blobs[2].bytes);
    leave(&gang);
    while (cached_bytes(bench, blobs[2], "") >= 0)
        g_usleep(1000);
    g_assert_cmpint(cached_bytes(bench, blobs[0], ""), ==, blobs[0].bytes);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cache/many", test_many_small_inputs_come_once_and_a_damaged_one_again);
    g_test_add_func("/cache/cancel", test_leaving_ends_only_the_fetches_that_nobody_else_needs);
    g_test_add_func("/cache/tidy", test_tidying_spares_what_a_gang_is_about_to_use_until_it_leaves);
    return g_test_run();
}
