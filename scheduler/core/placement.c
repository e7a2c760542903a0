/*
 * The queue. Jobs are taken oldest first, each as a whole gang on as few nodes as fit. One that must wait keeps later
 * jobs off the nodes that it could use, so no job starves. What is booked is worked out from the live attempts at each
 * pass: there is no second record to go wrong.
 */
#include <string.h>

#include "scheduler/core/internal.h"

typedef struct {
    Node *node;
    Resources capacity, free;
    const Job *holder;       /* one that has ranks here */
    const Job *reserved_for; /* an older job that waits */
    int64_t room, taken;     /* in ranks of the job being fitted */
} Offer;

typedef struct {
    Cluster *cluster;
    Offer *offers;
    guint count;
    GHashTable *by_name;
} Market;

typedef enum {
    FIT_IF_EMPTY, /* could the nodes ever hold it? */
    FIT_TRUSTED,  /* now, without nodes on which gangs keep failing */
    FIT_ANYWHERE,
} Fit;

#define FOR_OFFERS(offer, market) \
    for (Offer *offer = (market)->offers; offer < (market)->offers + (market)->count; offer++) /* NOLINT */

static void book(Market *market, const Job *job, int sign)
{
    FOR_EACH (Rank, rank, job->ranks) {
        Offer *offer = g_hash_table_lookup(market->by_name, rank->member->node);

        offer->free.millicpus -= sign * rank->booked.millicpus;
        offer->free.memory_bytes -= sign * rank->booked.memory_bytes;
        offer->free.gpus = sign > 0 ? offer->free.gpus & ~rank->booked.gpus
                                    : offer->free.gpus | (rank->booked.gpus & offer->capacity.gpus);
        offer->holder = job;
    }
}

static bool is_selected(const Node *node, const SyncSet *spec)
{
    const char *label;
    json_t *wanted;

    json_object_foreach (spec->node_selector, label, wanted) {
        const char *value =
            g_str_equal(label, "name") ? node->name : json_get_string(node->spec->header.metadata.labels, label);

        if (g_strcmp0(value, json_string_value(wanted)) != 0)
            return false;
    }
    return true;
}

static bool is_eligible(const Node *node, const SyncSet *spec)
{
    return node->connected && !node->draining && is_selected(node, spec);
}

static int64_t memory_need(const Job *job)
{
    int64_t given = job->now.spec->resources.memory_bytes;

    return given != UNSET ? given : json_get_int(job->now.plan, "memory_per_rank_bytes");
}

static int64_t whole_cores(const Offer *offer)
{
    return MAX(offer->capacity.millicpus / 1000, 1);
}

static int64_t room_for(const Offer *offer, const Job *job, Fit fit, int64_t crowding)
{
    const SyncSet *spec = job->now.spec;
    const Node *node = offer->node;
    const Resources *free = fit == FIT_IF_EMPTY ? &offer->capacity : &offer->free;
    int64_t per_node = spec->ranks_per_node, room;

    if (!is_eligible(node, spec) || (fit == FIT_TRUSTED && node->strikes >= STRIKES_TO_AVOID) ||
        (fit != FIT_IF_EMPTY && (offer->reserved_for || g_hash_table_size(node->stale))))
        return 0;
    if (spec->resources.millicpus != ALL_CPUS)
        room = free->millicpus / spec->resources.millicpus;
    else if (free->millicpus < offer->capacity.millicpus)
        room = 0;
    else
        room = per_node != UNSET ? per_node : whole_cores(offer) * crowding;
    if (memory_need(job) > 0)
        room = MIN(room, free->memory_bytes / memory_need(job));
    if (spec->resources.gpus > 0)
        room = MIN(room, __builtin_popcountll(free->gpus) / spec->resources.gpus);
    if (per_node != UNSET)
        room = room >= MIN(per_node, spec->ranks.max) ? MIN(room, per_node) : 0;
    return MAX(room, 0);
}

/* `cpus: all` gives a rank at least a core, unless the nodes that have its memory and GPUs have too few. */
static int64_t ranks_per_core(const Market *market, const Job *job)
{
    const SyncSet *spec = job->now.spec;

    if (spec->resources.millicpus != ALL_CPUS)
        return 1;
    for (int64_t crowding = 1, before = 0;; crowding++) {
        int64_t total = 0;

        FOR_OFFERS (offer, market)
            total += room_for(offer, job, FIT_IF_EMPTY, crowding);
        if (total >= spec->ranks.min || total == before)
            return crowding;
        before = total;
    }
}

/* Sets every offer's room, and returns how many of the job's ranks fit. */
static int64_t measure(Market *market, const Job *job, Fit fit)
{
    int64_t crowding = ranks_per_core(market, job), total = 0;

    FOR_OFFERS (offer, market) {
        offer->room = room_for(offer, job, fit, crowding);
        offer->taken = 0;
        total += offer->room;
    }
    return MIN(total, job->now.spec->ranks.max);
}

/* The roomiest, except that the last ranks go where they fit most tightly. A job that takes whole nodes wants big ones.
 */
static Offer *best_offer(Market *market, int64_t ranks_left, bool whole_nodes)
{
    Offer *best = NULL;

    FOR_OFFERS (offer, market) {
        if (offer->taken || !offer->room)
            continue;
        if (!best || (best->room >= ranks_left && !whole_nodes ? offer->room >= ranks_left && offer->room < best->room
                                                               : offer->room > best->room))
            best = offer;
    }
    return best;
}

static uint64_t take_gpus(uint64_t *free, int64_t count)
{
    uint64_t before = *free;

    while (count-- > 0)
        *free &= *free - 1;
    return before & ~*free;
}

static void place(Market *market, Job *job, int64_t world_size)
{
    const RankResources *need = &job->now.spec->resources;
    bool whole_nodes = need->millicpus == ALL_CPUS;
    int64_t threads = INT64_MAX;

    if (world_size != job->ranks->len)
        job->threads = 0;
    g_ptr_array_set_size(job->ranks, 0);
    g_ptr_array_set_size(job->members, 0);
    while (job->ranks->len < world_size) {
        Offer *offer = best_offer(market, world_size - job->ranks->len, whole_nodes);
        uint64_t gpus = offer->free.gpus;

        offer->taken = MIN(offer->room, world_size - job->ranks->len);
        for (int64_t i = 0; i < offer->taken; i++) {
            int64_t millicpus = whole_nodes ? (offer->capacity.millicpus + i) / offer->taken : need->millicpus;

            job_add_rank(job, offer->node->name,
                         (Resources){millicpus, memory_need(job), take_gpus(&gpus, need->gpus)});
            threads = MIN(threads, MAX(millicpus / 1000, 1));
        }
    }
    job->threads = job->threads ?: threads;
    book(market, job, 1);
    attempt_begin(market->cluster, job);
}

static char *describe_need(const Job *job)
{
    const SyncSet *spec = job->now.spec;
    GString *need = g_string_new(NULL);

    g_string_append_printf(need, "%" G_GINT64_FORMAT " rank%s", spec->ranks.min, spec->ranks.min == 1 ? "" : "s");
    if (spec->ranks_per_node != UNSET)
        g_string_append_printf(need, " (%" G_GINT64_FORMAT " a node)", spec->ranks_per_node);
    if (spec->resources.millicpus == ALL_CPUS)
        g_string_append(need, " on whole nodes");
    else
        g_string_append_printf(need, " of %g CPU%s", spec->resources.millicpus / 1e3,
                               spec->resources.millicpus == 1000 ? "" : "s");
    if (spec->resources.gpus > 0)
        g_string_append_printf(need, ", %" G_GINT64_FORMAT " GPU%s each", spec->resources.gpus,
                               spec->resources.gpus == 1 ? "" : "s");
    if (memory_need(job) > 0) {
        g_autofree char *size = g_format_size_full(memory_need(job), G_FORMAT_SIZE_IEC_UNITS);

        g_string_append_printf(need, ", %s of memory each%s", size,
                               spec->resources.memory_bytes == UNSET ? " (estimated)" : "");
    }
    return g_string_free(need, false);
}

static char *explain_impossible(Market *market, const Job *job, int64_t would_fit)
{
    g_autofree char *need = describe_need(job);
    const Node *absent = NULL;
    bool any_selected = false;

    if (market->count == 0)
        return g_strdup("there are no nodes; add one with `spinctl node add`");
    FOR_OFFERS (offer, market) {
        if (!is_selected(offer->node, job->now.spec))
            continue;
        any_selected = true;
        if (!absent && !is_eligible(offer->node, job->now.spec))
            absent = offer->node;
    }
    if (!any_selected)
        return g_strdup("no node has the labels of its node_selector");

    g_autofree char *why =
        absent ? g_strdup_printf("; %s is %s", absent->name, absent->draining ? "draining" : "not connected") : NULL;
    return g_strdup_printf("it needs %s, and the Ready nodes could hold %" G_GINT64_FORMAT "%s", need, would_fit,
                           why ?: "");
}

/* Says why the job waits, and keeps for it the nodes that it waits for. */
static char *make_wait(Market *market, const Job *job, int64_t fits_now)
{
    int64_t would_fit = measure(market, job, FIT_IF_EMPTY);
    const Job *ahead = NULL, *holder = NULL;

    if (would_fit < job->now.spec->ranks.min)
        return explain_impossible(market, job, would_fit);
    FOR_OFFERS (offer, market) {
        if (!offer->room)
            continue;
        ahead = ahead ?: offer->reserved_for;
        holder = holder ?: offer->holder;
        offer->reserved_for = offer->reserved_for ?: job;
    }
    if (ahead)
        return g_strdup_printf("it is behind \"%s\" in the queue", ahead->name);
    if (!holder)
        return g_strdup("a node is ending the ranks of an earlier attempt");

    g_autofree char *need = describe_need(job);
    return g_strdup_printf("it needs %s, and there is room for %" G_GINT64_FORMAT "; \"%s\" is in the way", need,
                           fits_now, holder->name);
}

static void try_to_start(Market *market, Job *job)
{
    int64_t fits = measure(market, job, FIT_TRUSTED), needed = job->now.spec->ranks.min;

    if (fits < needed)
        fits = measure(market, job, FIT_ANYWHERE);
    if (fits >= needed)
        place(market, job, fits);
    else
        replace_text(&job->waiting, make_wait(market, job, fits));
}

static void try_to_grow(Market *market, Job *job)
{
    book(market, job, -1);
    int64_t fits = measure(market, job, FIT_TRUSTED);
    book(market, job, 1);
    if (fits <= job->ranks->len)
        return;
    attempt_end(market->cluster, job, ENDING_MOVED, "growing from %u to %" G_GINT64_FORMAT " ranks", job->ranks->len,
                fits);
    FOR_OFFERS (offer, market)
        if (offer->room)
            offer->reserved_for = job;
}

void place_jobs(Cluster *cluster)
{
    g_autofree Offer *offers = g_new(Offer, cluster->nodes->len + 1);
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    Market market = {cluster, offers, 0, by_name};

    FOR_EACH (Node, node, cluster->nodes) {
        offers[market.count] = (Offer){node, node_capacity(node), node_capacity(node)};
        g_hash_table_insert(by_name, (char *)node->name, &offers[market.count++]);
    }
    FOR_EACH (Job, job, cluster->active)
        if (job->stage != STAGE_NONE)
            book(&market, job, 1);
    FOR_EACH (Job, job, cluster->active)
        if (job->phase == PHASE_PENDING && !job->not_before_ms)
            try_to_start(&market, job);
    FOR_EACH (Job, job, cluster->active)
        if (job->stage == STAGE_RUNNING && job->ranks->len < job->now.spec->ranks.max)
            try_to_grow(&market, job);
}
