#include "scheduler/store/rows.h"

#include <stddef.h>

/* A member of a struct, stored under its own name. One that an older release did not write keeps its initial value. */
typedef struct {
    const char *key;
    size_t offset;
    enum {
        STORED_INTEGER,
        STORED_REAL,
        STORED_BOOL,
        STORED_TEXT,
        STORED_ENUM,
    } type;
    const char *const *names;
} Stored;

#define STORED(owner, member, ...)                    \
    {                                                 \
#member, offsetof(owner, member), __VA_ARGS__ \
    }

static const Stored job_members[] = {
    STORED(Job, created_ms, STORED_INTEGER),
    STORED(Job, phase, STORED_ENUM, phase_names),
    STORED(Job, goal, STORED_ENUM, goal_names),
    STORED(Job, restarts, STORED_INTEGER),
    STORED(Job, not_before_ms, STORED_INTEGER),
    STORED(Job, threads, STORED_INTEGER),
    STORED(Job, step, STORED_INTEGER),
    STORED(Job, checkpoint_step, STORED_INTEGER),
    STORED(Job, cause, STORED_TEXT),
    STORED(Job, warning, STORED_TEXT),
    STORED(Job, is_new_work, STORED_BOOL),
    STORED(Job, met_after, STORED_TEXT),
    STORED(Job, out_of_time, STORED_BOOL),
    STORED(Job, usage.waiting_ms, STORED_INTEGER),
    STORED(Job, usage.running_ms, STORED_INTEGER),
    STORED(Job, usage.booked_cpu_ms, STORED_INTEGER),
    STORED(Job, usage.used_cpu_ms, STORED_INTEGER),
    STORED(Job, usage.gpu_ms, STORED_INTEGER),
    STORED(Job, usage.peak_memory_bytes, STORED_INTEGER),
    STORED(Job, usage.kept_ms, STORED_INTEGER),
    STORED(Job, usage.kept_until_step, STORED_INTEGER),
    STORED(Job, limit_spent_ms, STORED_INTEGER),
    STORED(Job, counted_until_ms, STORED_INTEGER),
    STORED(Job, attempt, STORED_INTEGER),
    STORED(Job, stage, STORED_ENUM, stage_names),
    {"want", offsetof(Job, desired), STORED_ENUM, desired_state_names},
    STORED(Job, ending, STORED_ENUM, ending_names),
    STORED(Job, resume_path, STORED_TEXT),
    STORED(Job, resumed_from_step, STORED_INTEGER),
    STORED(Job, metrics_bytes, STORED_INTEGER),
    STORED(Job, master_port, STORED_INTEGER),
    STORED(Job, culprit, STORED_INTEGER),
    STORED(Job, rescuer, STORED_INTEGER),
    STORED(Job, hung, STORED_INTEGER),
    STORED(Job, preempted, STORED_BOOL),
    STORED(Job, step_us, STORED_INTEGER),
    STORED(Job, loss, STORED_REAL),
    STORED(Job, tokens_per_second, STORED_REAL),
    {0},
};

static const Stored rank_members[] = {
    STORED(Rank, booked.millicpus, STORED_INTEGER), STORED(Rank, booked.memory_bytes, STORED_INTEGER),
    STORED(Rank, booked.gpus, STORED_INTEGER),      STORED(Rank, pid, STORED_INTEGER),
    STORED(Rank, exit_code, STORED_INTEGER),        STORED(Rank, finished, STORED_BOOL),
    STORED(Rank, cpu_ms, STORED_INTEGER),           {0},
};

static const Stored member_members[] = {STORED(Member, state, STORED_ENUM, gang_state_names), {0}};

static const Stored node_members[] = {
    STORED(Node, implicit, STORED_BOOL),
    STORED(Node, draining, STORED_BOOL),
    STORED(Node, leaving, STORED_BOOL),
    STORED(Node, found.millicpus, STORED_INTEGER),
    STORED(Node, found.memory_bytes, STORED_INTEGER),
    STORED(Node, found.gpus, STORED_INTEGER),
    STORED(Node, gpu_model, STORED_TEXT),
    STORED(Node, address, STORED_TEXT),
    STORED(Node, controller_address, STORED_TEXT),
    {0},
};

static json_t *write_members(const Stored *members, const void *owner, json_t *json)
{
    for (; members->key; members++) {
        const void *value = (const char *)owner + members->offset;

        json_object_set_new(json, members->key,
                            members->type == STORED_INTEGER ? json_integer(*(const int64_t *)value)
                            : members->type == STORED_REAL  ? json_real(*(const double *)value)
                            : members->type == STORED_BOOL  ? json_boolean(*(const bool *)value)
                            : members->type == STORED_TEXT  ? json_text(*(char *const *)value)
                                                            : json_string(members->names[*(const int *)value]));
    }
    return json;
}

static bool read_members(const Stored *members, void *owner, const json_t *json)
{
    for (; members->key; members++) {
        void *value = (char *)owner + members->offset;

        if (!json_object_get(json, members->key))
            continue;
        if (members->type == STORED_INTEGER)
            *(int64_t *)value = json_get_int(json, members->key);
        else if (members->type == STORED_REAL)
            *(double *)value = json_get_number(json, members->key);
        else if (members->type == STORED_BOOL)
            *(bool *)value = json_get_bool(json, members->key);
        else if (members->type == STORED_TEXT)
            replace_text(value, g_strdup(json_get_string(json, members->key)));
        else if ((*(int *)value = json_get_enum(json, members->key, members->names)) < 0)
            return false;
    }
    return true;
}

json_t *job_state_to_json(const Job *job)
{
    json_t *ranks = json_array();

    FOR_EACH (Rank, rank, job->ranks) {
        json_t *json = write_members(member_members, rank->member, json_pack("{s:s}", "node", rank->member->node));

        json_array_append_new(ranks, write_members(rank_members, rank, json));
    }
    return write_members(job_members, job, json_pack("{s:o}", "ranks", ranks));
}

bool job_state_from_json(Job *job, const json_t *state)
{
    const json_t *ranks = json_object_get(state, "ranks");

    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *json = json_array_get(ranks, i);
        const char *node = json_get_string(json, "node");
        Rank *rank = node ? job_add_rank(job, node, (Resources){0}) : NULL;

        if (!rank || !read_members(rank_members, rank, json) || !read_members(member_members, rank->member, json))
            return false;
    }
    return read_members(job_members, job, state);
}

json_t *node_state_to_json(const Node *node)
{
    return write_members(node_members, node, json_object());
}

void node_state_from_json(Node *node, const json_t *state)
{
    read_members(node_members, node, state);
}
