#include "agent/host/gpu_watch.h"

#include <pwd.h>

#include "agent/host/claims.h"
#include "syncset/base/background.h"

#define POLL_SECONDS 2

struct GpuWatch {
    Gpus *gpus;
    void (*changed)(void *data);
    void *data;
    GpuUseReport use;

    Fd probe;             /* It holds no lock, so it sees them all. */
    int claims[MAX_GPUS]; /* So many of our gangs have each GPU. */
    /* The controller has given these to a second gang, so it does not know of the first and must be told. */
    uint64_t contested;
    uint64_t ours_lately; /* A rank may end while the driver is being asked. */
    GpuUse found;         /* The driver's thread writes it. */
    GpuUseReport of_programs;
};

static uint64_t our_gpus(const GpuWatch *watch)
{
    uint64_t ids = 0;

    for (int id = 0; id < MAX_GPUS; id++)
        ids |= (uint64_t)(watch->claims[id] > 0) << id;
    return ids;
}

/* A directory server may be slow, so it is asked once for each user. */
static const char *user_name(uid_t user)
{
    static GData *names;
    g_autofree char *number = g_strdup_printf("user %u", user);
    char text[4096];
    struct passwd entry, *found = NULL;

    if (!g_datalist_get_data(&names, number)) {
        getpwuid_r(user, &entry, text, sizeof text, &found);
        g_datalist_set_data(&names, number, g_utf8_make_valid(found ? found->pw_name : number, -1));
    }
    return g_datalist_get_data(&names, number);
}

/* Adds the locks to what the driver said last, and returns whether the report has changed. */
static bool judge(GpuWatch *watch)
{
    int count = gpus_count(watch->gpus);
    GpuUseReport use = watch->of_programs, *before = &watch->use;

    watch->contested &= our_gpus(watch);
    use.holders = g_new0(char *, count + 1);
    for (int id = 0; id < count; id++) {
        uint64_t bit = UINT64_C(1) << id;
        bool is_known = watch->claims[id] && !(watch->contested & bit);
        GpuLock lock = is_known ? (GpuLock){0} : claim_find_rival(watch->probe, gpus_uuid(watch->gpus, id));

        *(lock.is_shared ? &use.busy : &use.claimed) |= lock.is_held ? bit : 0;
        use.holders[id] = g_strdup(lock.is_held ? user_name(lock.user) : "");
    }

    bool is_same = before->holders && memcmp(before, &use, offsetof(GpuUseReport, holders)) == 0 &&
                   g_strv_equal((const char **)before->holders, (const char **)use.holders);
    g_strfreev(before->holders);
    watch->use = use;
    return !is_same;
}

static void refresh(GpuWatch *watch)
{
    if (judge(watch))
        watch->changed(watch->data);
}

static bool ask_driver(void *data, GError **error)
{
    GpuWatch *watch = data;

    watch->found = gpus_look(watch->gpus);
    return true;
}

static gboolean poll_gpus(void *data);

/* A process that we cannot see, on a GPU of one of our gangs, is taken to be its rank. */
static void take_answer(GpuWatch *watch)
{
    const GpuUse *found = &watch->found;
    uint64_t shared = found->seen | (found->hidden & ~watch->ours_lately);

    watch->of_programs = (GpuUseReport){found->lost, shared & found->busy, shared & ~found->busy};
    g_timeout_add_seconds(POLL_SECONDS, poll_gpus, watch);
}

static void on_answer(void *watch, const GError *error)
{
    take_answer(watch);
    refresh(watch);
}

static gboolean poll_gpus(void *data)
{
    GpuWatch *watch = data;

    watch->ours_lately = our_gpus(watch);
    run_in_background(ask_driver, on_answer, watch);
    return G_SOURCE_REMOVE;
}

GpuWatch *gpu_watch_start(Gpus *gpus, void (*changed)(void *data), void *data)
{
    GpuWatch *watch = NEW(GpuWatch, gpus, changed, data, .probe = claim_open(NULL), .found = gpus_look(gpus));

    take_answer(watch);
    judge(watch);
    return watch;
}

GpuUseReport *gpu_watch_use(GpuWatch *watch)
{
    return &watch->use;
}

static void count_claim(GpuWatch *watch, const GpuClaim *claim, int change)
{
    for (uint64_t ids = claim->ids; ids; ids &= ids - 1)
        watch->claims[__builtin_ctzll(ids)] += change;
    watch->ours_lately |= claim->ids;
    refresh(watch);
}

/* All lock in the same order, so that one of two rivals gets all that it wants. */
bool gpu_watch_claim(GpuWatch *watch, GpuClaim *claim, GError **error)
{
    if ((claim->fd = claim_open(error)) < 0)
        return false;
    for (uint64_t ids = claim->ids; ids; ids &= ids - 1) {
        int id = __builtin_ctzll(ids);
        const char *uuid = gpus_uuid(watch->gpus, id);

        if (*uuid && !claim_gpu(claim->fd, uuid, claim->is_shared)) {
            claim_close(&claim->fd);
            watch->contested |= claim->ids;
            refresh(watch);
            return fail(error, SPIN_ERROR_INPUT, "%s holds GPU %d", gpu_holder(&watch->use, id) ?: "another job", id);
        }
    }
    count_claim(watch, claim, 1);
    return true;
}

void gpu_watch_release(GpuWatch *watch, GpuClaim *claim)
{
    if (claim->fd >= 0) {
        claim_close(&claim->fd);
        count_claim(watch, claim, -1);
    }
}
