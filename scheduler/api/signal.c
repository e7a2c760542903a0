/* Passes a signal that `spinctl run` has got on to the job's ranks. A job whose ranks have not started misses it. */
#include "scheduler/api/call.h"
#include "scheduler/api/names.h"

Nothing *serve_signal_job(Call *call, SignalJob *params, GError **error)
{
    const Job *job = find_job(call, params->name, error);

    if (!job)
        return NULL;
    if (phase_is_live(job->phase))
        FOR_EACH (Member, member, job->members)
            links_send(call->links, member->node,
                       &(ToAgent){TO_AGENT_SIGNAL, .signal = {job->id, job->attempt, params->signal}});
    return NEW(Nothing);
}
