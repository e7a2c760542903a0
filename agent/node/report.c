/* What a gang tells the controller: its state in a message, and all that must not be lost in its journal. */
#include "agent/node/gang.h"

enum {
    REPORT_DELAY_MS = 10
};

json_t *gang_identity(const Gang *gang)
{
    return json_pack("{s:I, s:I}", "job", (json_int_t)json_get_int(gang->launch, "job"), "attempt",
                     (json_int_t)json_get_int(gang->launch, "attempt"));
}

void gang_report(Gang *gang)
{
    g_clear_handle_id(&gang->report_source, g_source_remove);
    if (!gang->agent->wire)
        return;
    if (wire_is_backed_up(gang->agent->wire)) {
        gang_report_soon(gang);
        return;
    }

    json_t *status = gang_identity(gang), *ranks = json_array();
    json_t *files = json_pack("{s:I}", gang->journal.name, (json_int_t)gang->journal.bytes);
    for (int i = 0; i < gang->n_ranks; i++) {
        json_array_append(ranks, gang->ranks[i].status);
        json_object_set_new(files, gang->ranks[i].log.name, json_integer(gang->ranks[i].log.bytes));
    }
    json_object_update_new(status,
                           json_pack("{s:s, s:s, s:o, s:b, s:i, s:o, s:o}", "type", "gang", "state",
                                     gang_state_names[gang->state], "error", json_text(gang->error), "interrupted",
                                     gang->interrupted, "port", gang->master_port, "ranks", ranks, "files", files));
    json_object_update_new(
        status, json_pack("{s:b, s:I}", "shared", gang->shared, "parcel", (json_int_t)outputs_parcel_in_transit(gang)));
    wire_send(gang->agent->wire, status);
}

static gboolean report_now(void *data)
{
    Gang *gang = data;

    gang->report_source = 0;
    gang_report(gang);
    return G_SOURCE_REMOVE;
}

void gang_report_soon(Gang *gang)
{
    gang->report_source = gang->report_source ?: g_timeout_add(REPORT_DELAY_MS, report_now, gang);
}

void gang_report_missing(Agent *agent, int64_t job, int64_t attempt)
{
    if (agent->wire)
        wire_send(agent->wire, json_pack("{s:s, s:I, s:I, s:s}", "type", "gang", "job", (json_int_t)job, "attempt",
                                         (json_int_t)attempt, "state", gang_state_names[GANG_MISSING]));
}

/* The controller ends the attempt when it hears of it. */
void gang_fail(Gang *gang, const GError *error)
{
    gang->error = gang->error ?: g_strdup(error->message);
    gang_report_soon(gang);
}

void gang_journal(Gang *gang, json_t *entry)
{
    g_autoptr(json_t) owned = entry;
    g_autofree char *text = json_to_line(owned);
    g_autofree char *line = g_strconcat(text, "\n", NULL);
    g_autoptr(GError) error = NULL;

    if (!record_append(&gang->journal, line, strlen(line), &error))
        gang_fail(gang, error);
    gang_report_soon(gang);
}
