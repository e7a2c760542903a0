#include "syncset/api/apply_request.h"

#include <signal.h>

#include "syncset/protocol/wire.h"

enum {
    /* The rest of a message is for the private values. */
    MAX_BATCH_MIB = (WIRE_MAX_MESSAGE_BYTES >> 20) - 4
};

/* The order of keys is part of a spec. */
static bool have_the_same_keys(json_t *a, json_t *b)
{
    void *at = json_object_iter(a), *other = json_object_iter(b);

    for (; at && other; at = json_object_iter_next(a, at), other = json_object_iter_next(b, other))
        if (!g_str_equal(json_object_iter_key(at), json_object_iter_key(other)))
            return false;
    return json_is_object(a) && json_is_object(b) && !at && !other;
}

/* A difference is a list that holds the new value, or an object with the differences of some of the old one's keys. */
static json_t *difference_of(json_t *old, json_t *value)
{
    if (!have_the_same_keys(old, value))
        return json_pack("[O]", value);

    json_t *difference = json_object(), *member;
    const char *key;

    json_object_foreach (value, key, member) {
        json_t *before = json_object_get(old, key);

        if (json_is_object(member) ? before == member : json_equal(before, member))
            continue;

        g_autoptr(json_t) inner = difference_of(before, member);
        if (json_is_array(inner) || json_object_size(inner))
            json_object_set(difference, key, inner);
    }
    return difference;
}

/* The result shares what has not changed. It is NULL if the difference is malformed. */
static json_t *apply_difference(json_t *old, json_t *difference)
{
    if (!json_is_object(difference) || !json_is_object(old))
        return json_incref(json_array_get(difference, 0));

    g_autoptr(json_t) value = json_copy(old);
    const char *key;
    json_t *inner;

    json_object_foreach (difference, key, inner)
        if (json_object_set_new(value, key, apply_difference(json_object_get(old, key), inner)) != 0)
            return NULL;
    return g_steal_pointer(&value);
}

static json_t *format_batch(const void *batch)
{
    json_t *differences = json_array();
    g_autoptr(json_t) last = NULL;

    FOR_EACH (Definition, definition, ((const JobBatch *)batch)->definitions) {
        json_t *job = definition_encode(definition);

        json_array_append_new(differences, difference_of(last, job));
        json_decref(last);
        last = job;
    }
    return differences;
}

static void free_batch(void *batch)
{
    g_ptr_array_unref(((JobBatch *)batch)->definitions);
    g_free(batch);
}

static void *parse_batch(const json_t *differences, GError **error)
{
    g_autoptr(GPtrArray) definitions = g_ptr_array_new_with_free_func((GDestroyNotify)definition_free);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(json_t) last = NULL;

    for (size_t i = 0; i < json_array_size(differences); i++) {
        json_t *job = apply_difference(last, json_array_get(differences, i));
        Definition *definition = definition_decode(job, error);

        json_decref(last);
        last = job;
        if (!definition)
            return NULL;
        g_ptr_array_add(definitions, definition);
        if (!g_hash_table_add(names, (char *)definition->spec->name)) {
            fail(error, SPIN_ERROR_INPUT, "\"%s\" is defined twice", definition->spec->name);
            return NULL;
        }
    }
    if (json_is_array(differences))
        return NEW(JobBatch, g_steal_pointer(&definitions));
    fail(error, SPIN_ERROR_INPUT, "it is not a list");
    return NULL;
}

bool job_batch_check_size(const JobBatch *batch, GError **error)
{
    g_autoptr(json_t) json = format_batch(batch);

    return json_dumpb(json, NULL, 0, JSON_COMPACT) <= MAX_BATCH_MIB << 20 ||
           fail(error, SPIN_ERROR_INPUT,
                "these jobs differ from each other by more than %d MiB; apply fewer at once, or move long values into "
                "`files`",
                MAX_BATCH_MIB);
}

static bool check_signal(const void *value, GError **error)
{
    int number = ((const SignalJob *)value)->signal;

    return number == SIGUSR1 || number == SIGUSR2 || fail(error, SPIN_ERROR_INPUT, "signal must be SIGUSR1 or SIGUSR2");
}

/* clang-format off */
static const Codec job_batch_codec = {.parse = parse_batch, .format = format_batch, .free = free_batch};

CODEC(apply_jobs_codec, ApplyJobs, MEMBERS(
    REQUIRED(ApplyJobs, jobs, .of = &job_batch_codec),
    REQUIRED(ApplyJobs, private, .of = &private_values_codec),
    REQUIRED(ApplyJobs, mode, .names = apply_mode_names),
    REQUIRED(ApplyJobs, dry_run)));

static CODEC(applied_job_codec, AppliedJob, MEMBERS(
    REQUIRED(AppliedJob, summary),
    OPTIONAL(AppliedJob, changed),
    OPTIONAL(AppliedJob, is_pending),
    OPTIONAL(AppliedJob, max_steps),
    OPTIONAL(AppliedJob, global_batch_size),
    OPTIONAL(AppliedJob, stamp)));

CODEC(jobs_applied_codec, JobsApplied, MEMBERS(REQUIRED(JobsApplied, jobs, .of = &applied_job_codec)));

CODEC(signal_job_codec, SignalJob, MEMBERS(REQUIRED(SignalJob, name), REQUIRED(SignalJob, signal)), .check = check_signal);
/* clang-format on */
