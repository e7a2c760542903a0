/*
 * Sorts the gangs that a node has. Each is part of a live attempt or of a leftover, or is on the node's list of those
 * to forget, or else is unknown: the controller's records are older than the gang, as after a restore. An unknown gang
 * may be the only copy of anything, so it is reported, and left alone unless the user has it killed.
 */
#include "scheduler/core/internal.h"

/* The first release's agents name no token. */
static bool tokens_match(const char *a, const char *b)
{
    return !a || !b || !*a || g_str_equal(a, b);
}

/* Unknown gangs. */

static UnknownGang *find_unknown(const Cluster *cluster, const Node *node, int64_t job, int64_t attempt)
{
    FOR_EACH (UnknownGang, unknown, cluster->unknown_gangs)
        if (unknown->node == node && unknown->gang->job == job && unknown->gang->attempt == attempt)
            return unknown;
    return NULL;
}

#define NO_RECORD "which this controller has no record of"

static char *describe_unknown(const UnknownGang *unknown)
{
    const HeldGang *gang = unknown->gang;
    bool is_live = gang->state < GANG_ENDED;
    const char *node = unknown->node->name;
    g_autofree char *advice = is_live ? g_strdup_printf(", and `spinctl node kill-unknown %s` ends it", node) : NULL;

    return g_strdup_printf("attempt %" G_GINT64_FORMAT " of \"%s\", " NO_RECORD
                           ", %s on %s; its files stay in %s there%s",
                           gang->attempt, gang->name ?: "a job", is_live ? "is running" : "has ended", node,
                           gang->folder ?: "the work_dir", advice ?: "");
}

/* A job of the same name shows a warning for as long as the gang runs. */
static void report_unknown(Cluster *cluster, const UnknownGang *unknown)
{
    Job *job = unknown->gang->name ? cluster_job(cluster, unknown->gang->name) : NULL;
    g_autofree char *text = describe_unknown(unknown);
    bool is_live = unknown->gang->state < GANG_ENDED;

    if (!job || (is_live ? g_strcmp0(job->warning, text) == 0 : !strstr(job->warning ?: "", NO_RECORD)))
        return;
    job_event(cluster, job, "UnknownGang", "%s", text);
    replace_text(&job->warning, is_live ? g_strdup(text) : NULL);
}

static bool are_one_gang(const HeldGang *a, const HeldGang *b)
{
    return a->job == b->job && a->attempt == b->attempt && g_strcmp0(a->token, b->token) == 0;
}

bool core_kill_unknown_gangs(Cluster *cluster, const Node *node, GError **error)
{
    bool any = false;

    if (!node->connected)
        return fail(error, SPIN_ERROR_INPUT, "node %s is not connected", node->name);
    FOR_EACH (UnknownGang, unknown, cluster->unknown_gangs) {
        const HeldGang *gang = unknown->gang;
        const UnknownGang *here = find_unknown(cluster, node, gang->job, gang->attempt);

        if (gang->state >= GANG_ENDED || !here || !are_one_gang(here->gang, gang))
            continue;
        command(cluster, COMMAND_KILL, gang->job, gang->attempt, unknown->node->name);
        any = true;
    }
    return any || fail(error, SPIN_ERROR_INPUT, "no unknown gang is running on node %s", node->name);
}

static void add_up_unknown(Cluster *cluster, Node *node)
{
    node->unknown_use = (Resources){0};
    FOR_EACH (UnknownGang, unknown, cluster->unknown_gangs) {
        if (unknown->node != node || unknown->gang->state >= GANG_ENDED)
            continue;
        node->unknown_use.millicpus += unknown->gang->millicpus;
        node->unknown_use.memory_bytes += unknown->gang->memory_bytes;
        node->unknown_use.gpus |= unknown->gang->gpus;
    }
    cluster->replan = true;
}

char *unknown_gangs_explain(const Cluster *cluster, const Job *job)
{
    FOR_EACH (UnknownGang, unknown, cluster->unknown_gangs)
        if (unknown->gang->state < GANG_ENDED && !unknown->node->silent &&
            g_strcmp0(unknown->gang->output_dir, job->now.spec->output_dir) == 0)
            return describe_unknown(unknown);
    return NULL;
}

char *core_node_notes(const Cluster *cluster, const Node *node)
{
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);

    FOR_EACH (UnknownGang, unknown, cluster->unknown_gangs)
        if (unknown->node == node)
            g_ptr_array_add(notes, describe_unknown(unknown));
    leftovers_describe_node(cluster, node, notes);
    g_ptr_array_add(notes, NULL);
    return notes->len > 1 ? g_strjoinv("; ", (char **)notes->pdata) : NULL;
}

/* A hello. */

/* Returns the node's part in the job's attempt, if that has a gang there. The job may be NULL. */
static Member *member_with_gang(const Job *job, const Node *node)
{
    Member *member = job ? job_member(job, node->name) : NULL;

    return member && member->holding != HOLDS_NO_GANG ? member : NULL;
}

static Job *find_attempt(const Cluster *cluster, int64_t job, int64_t attempt)
{
    return cluster_live_job(cluster, job, attempt) ?: cluster_leftover(cluster, job, attempt);
}

/* Returns its member, if it is part of an attempt. `to_forget` is the node's list from before the hello. */
static Member *sort_gang(Cluster *cluster, Node *node, const HeldGang *gang, const json_t *to_forget)
{
    g_autofree char *key = gang_key(gang->job, gang->attempt);
    Job *job = find_attempt(cluster, gang->job, gang->attempt);
    Member *member = job && tokens_match(job->token, gang->token) ? member_with_gang(job, node) : NULL;
    const char *token = json_get_string(to_forget, key);

    /* No node is told of an attempt that is opening, so then the records are from a backup. */
    if (member && job->stage == STAGE_OPENING) {
        attempt_lose_member(cluster, job, member, HOLDS_NO_GANG, "has a gang that is newer than the records");
        member = NULL;
    }
    if (member && !job->aside && member->state != GANG_MISSING)
        return member;
    if (member) {
        member->is_told = false;
        /* A leftover's last collection may have lacked this node. */
        if (job->aside)
            job->not_before_ms = 0;
        if (!job->aside && job->is_disturbed)
            command(cluster, COMMAND_KILL, gang->job, gang->attempt, node->name);
    } else if ((token && tokens_match(token, gang->token)) || gang->state < GANG_RUNNING) {
        node_forget_gang(cluster, node, gang->job, gang->attempt, gang->token);
    } else {
        g_ptr_array_add(cluster->unknown_gangs, NEW(UnknownGang, node, codec_copy(&held_gang_codec, gang)));
        report_unknown(cluster, cluster->unknown_gangs->pdata[cluster->unknown_gangs->len - 1]);
        return NULL;
    }
    if (gang->state < GANG_ENDED)
        g_hash_table_add(node->stale, g_steal_pointer(&key));
    return member;
}

static void greet_live_job(Cluster *cluster, Node *node, Job *job, GHashTable *held)
{
    Member *member = member_with_gang(job, node);

    if (!member || (job->stage == STAGE_OPENING && !node->unknown_use.millicpus))
        return;

    /* Records from a backup may have placed it where a later gang runs, so then it is placed again. */
    bool may_get_gang = member->state == GANG_PREPARING && !node->unknown_use.millicpus &&
                        !find_unknown(cluster, node, job->id, job->attempt);
    if (member->state != GANG_MISSING)
        job->progress_at_ms = cluster->now_ms;
    if (!g_hash_table_contains(held, member) && !may_get_gang)
        attempt_lose_member(cluster, job, member, HOLDS_NO_GANG, "came back without the gang");
    else if (member->state != GANG_MISSING)
        attempt_tell(cluster, job, member);
}

static void note_gang_is_gone(Cluster *cluster, Job *leftover, Member *member)
{
    member->holding = HOLDS_NO_GANG;
    job_touch(cluster, leftover);
}

void node_take_gangs(Cluster *cluster, Node *node, const GPtrArray *gangs)
{
    g_autoptr(GHashTable) held = g_hash_table_new(NULL, NULL);
    g_autoptr(json_t) to_forget = g_steal_pointer(&node->to_forget);

    g_hash_table_remove_all(node->stale);
    cluster_drop_unknown_gangs(cluster, node);
    FOR_EACH (HeldGang, gang, gangs)
        g_hash_table_add(held, sort_gang(cluster, node, gang, to_forget));
    add_up_unknown(cluster, node);
    FOR_EACH (Job, job, cluster->live)
        greet_live_job(cluster, node, job, held);
    FOR_EACH (Job, leftover, cluster->leftovers) {
        Member *member = member_with_gang(leftover, node);

        if (member && !g_hash_table_contains(held, member))
            note_gang_is_gone(cluster, leftover, member);
    }
}

/* Reports. */

static void take_unknown_report(Cluster *cluster, Node *node, UnknownGang *unknown, GangState state)
{
    if (state == GANG_MISSING) {
        g_ptr_array_remove(cluster->unknown_gangs, unknown);
    } else if (state > unknown->gang->state) {
        unknown->gang->state = state;
        report_unknown(cluster, unknown);
    } else {
        return;
    }
    add_up_unknown(cluster, node);
}

void core_gang_report(Cluster *cluster, Node *node, const GangReport *report)
{
    UnknownGang *unknown = find_unknown(cluster, node, report->job, report->attempt);
    Job *job = find_attempt(cluster, report->job, report->attempt);
    Member *member = member_with_gang(job, node);
    g_autofree char *key = gang_key(report->job, report->attempt);

    if (report->state >= GANG_ENDED)
        cluster->replan |= g_hash_table_remove(node->stale, key);
    /* The row need not be written for this, since the next hello corrects the list. */
    if (report->state == GANG_MISSING)
        cluster->replan |= json_object_del(node->to_forget, key) == 0 && node->leaving;

    if (unknown)
        take_unknown_report(cluster, node, unknown, report->state);
    else if (member && report->state == GANG_MISSING && job->aside)
        note_gang_is_gone(cluster, job, member);
    else if (member && report->state == GANG_MISSING)
        attempt_lose_member(cluster, job, member, HOLDS_NO_GANG, "no longer has the gang");
    else if (member && !job->aside && member->state != GANG_MISSING)
        attempt_take_report(cluster, job, member, report);
}
