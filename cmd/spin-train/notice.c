#include "cmd/spin-train/notice.h"

#include <fcntl.h>
#include <glib/gstdio.h>

#include "cmd/spin-train/addresses.h"
#include "syncset/base/files.h"
#include "syncset/base/random_key.h"
#include "syncset/base/units.h"

enum {
    /* A stale notice may lead to a stranger who says nothing. */
    ANSWER_PATIENCE_S = 10,
    NOTICE_POLL_US = 10000,
    CALL_AGAIN_US = G_USEC_PER_SEC,
};

typedef struct {
    char *address;
    int port;
} Endpoint;

typedef struct {
    char *key;
    GPtrArray *endpoints;
} Notice;

static CODEC(endpoint_codec, Endpoint, MEMBERS(REQUIRED(Endpoint, address), REQUIRED(Endpoint, port)));
static CODEC(notice_codec, Notice, MEMBERS(REQUIRED(Notice, key), REQUIRED(Notice, endpoints, .of = &endpoint_codec)));

/* It is not in the private folder, whose presence says that Spin has trained there. */
static char *notice_path(const Run *run)
{
    return g_strdup_printf("%s/.spin-meeting-%s", run->file.spec->output_dir, run->launcher.id);
}

/* An address that cannot be bound, such as one that IPv6 is still checking, is passed over. */
static bool post_notice(const Run *run, Rendezvous *rendezvous, char *key, const char *path, GError **error)
{
    g_auto(GStrv) addresses = own_addresses(run->launcher.on_one_node, error);
    g_autoptr(GPtrArray) endpoints = g_ptr_array_new_with_free_func(g_free);

    if (!addresses)
        return false;
    for (char **address = addresses; *address; address++) {
        Endpoint endpoint = {*address};

        if (rendezvous_listen(rendezvous, *address, &endpoint.port, NULL))
            g_ptr_array_add(endpoints, g_memdup2(&endpoint, sizeof endpoint));
    }
    if (!endpoints->len)
        return fail(error, SPIN_ERROR_SYSTEM, "cannot listen on any address of this node");

    g_autoptr(json_t) notice = codec_encode(&notice_codec, &(Notice){key, endpoints});
    g_autofree char *text = json_to_line(notice);
    return g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, error);
}

bool notice_host(const Run *run, Rendezvous **rendezvous, GError **error)
{
    g_autofree char *key = random_key(), *path = notice_path(run);
    g_autoptr(GError) fault = NULL;

    *rendezvous = rendezvous_new(0, run->launcher.world_size, key);
    if (run->launcher.world_size == 1)
        return true;
    if (!make_folder(run->file.spec->output_dir, error) || !post_notice(run, *rendezvous, key, path, error))
        return false;
    rendezvous_accept(*rendezvous, run->rendezvous_timeout_ms, &fault);
    g_unlink(path);
    return !fault ||
           fail(error, fault->code, "%s%s", fault->message,
                fault->code == SPIN_ERROR_UNREACHABLE ? "; all must see one output_dir, and reach rank 0's node" : "");
}

static char *note_of(const Launcher *launcher)
{
    return g_strdup_printf("%d %s", launcher->cores, launcher->supervisor);
}

Launchers notice_launchers(const Run *run, const Rendezvous *rendezvous)
{
    Launchers all = {run->launcher.cores, g_ptr_array_new_with_free_func(g_free)};
    g_autofree char *own = note_of(&run->launcher);
    int64_t cores;

    for (int rank = 0; rank < run->launcher.world_size; rank++) {
        g_auto(GStrv) words = g_strsplit(rank ? rendezvous_note(rendezvous, rank) : own, " ", 2);

        if (g_strv_length(words) < 2 || !parse_count(words[0], G_MAXINT, &cores))
            continue;
        all.fewest_cores = (int)MIN(all.fewest_cores, cores);
        if (*words[1] && !g_ptr_array_find_with_equal_func(all.supervisors, words[1], g_str_equal, NULL))
            g_ptr_array_add(all.supervisors, g_strdup(words[1]));
    }
    return all;
}

/* A file server may map this user to another, as NFS does root, so a new file shows who the owner would be. */
static bool is_own(const struct stat *notice, const char *path)
{
    g_autofree char *probe = g_strconcat(path, ".XXXXXX", NULL);
    struct stat ours;

    if (notice->st_uid == geteuid())
        return true;

    g_auto(Fd) fd = g_mkstemp(probe);
    bool is_same = fd >= 0 && fstat(fd, &ours) == 0 && ours.st_uid == notice->st_uid;
    if (fd >= 0)
        g_unlink(probe);
    return is_same;
}

/* Others may be able to write in output_dir, and a notice of theirs would lead to their own rank 0. */
static json_t *read_own_notice(const char *path)
{
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && is_own(&status, path) ? json_loadfd(fd, 0, NULL) : NULL;
}

static Wire *call_rank_0(const Launcher *launcher, const json_t *json, const WireHandlers *handlers, void *data)
{
    Notice *notice = codec_decode(&notice_codec, json, NULL);

    if (!notice)
        return NULL;

    g_autoptr(Rendezvous) rendezvous = rendezvous_new(launcher->rank, launcher->world_size, notice->key);
    g_autofree char *note = note_of(launcher);
    FOR_EACH (Endpoint, endpoint, notice->endpoints)
        if (rendezvous_call(rendezvous, endpoint->address, endpoint->port, note, ANSWER_PATIENCE_S, NULL))
            break;
    codec_free(&notice_codec, notice);
    return rendezvous_take_wire(rendezvous, 0, handlers, data);
}

Wire *notice_follow(const Run *run, const WireHandlers *handlers, void *data, GError **error)
{
    const char *output_dir = run->file.spec->output_dir;
    g_autofree char *path = notice_path(run), *timeout = format_duration(run->rendezvous_timeout_ms);
    g_autoptr(json_t) tried = NULL;
    int64_t began_us = g_get_monotonic_time(), tried_at_us = 0;

    /* NFS remembers that a name is missing, until it sees its folder change. Opening a folder makes it look. */
    for (make_folder(output_dir, NULL); (g_get_monotonic_time() - began_us) / 1000 < run->rendezvous_timeout_ms;) {
        G_GNUC_UNUSED g_autoptr(GDir) refreshed = g_dir_open(output_dir, 0, NULL);
        g_autoptr(json_t) notice = read_own_notice(path);

        if (notice && (!json_equal(notice, tried) || g_get_monotonic_time() - tried_at_us > CALL_AGAIN_US)) {
            Wire *wire = call_rank_0(&run->launcher, notice, handlers, data);

            if (wire)
                return wire;
            json_decref(tried);
            tried = g_steal_pointer(&notice);
            tried_at_us = g_get_monotonic_time();
        }
        /* The longer the wait, the less it asks of the file server. */
        g_usleep(CLAMP((g_get_monotonic_time() - began_us) / 10, NOTICE_POLL_US, CALL_AGAIN_US));
    }
    fail(error, SPIN_ERROR_UNREACHABLE,
         tried ? "rank 0 did not answer within %s, at any address in %s"
               : "rank 0 left no notice within %s at %s; all ranks must see one output_dir, and have one version of "
                 "Spin and the same MASTER_ADDR and MASTER_PORT",
         timeout, path);
    return NULL;
}
