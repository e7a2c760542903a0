#include "cmd/spinctl/gpu_default.h"

#include "agent/host/gpus.h"
#include "cmd/spinctl/client.h"
#include "scheduler/core/core.h"
#include "scheduler/store/store.h"
#include "syncset/protocol/home.h"
#include "trainer/device/module_file.h"

/* What this run of spinctl has found out. Each part is costly, so it is fetched when the first job needs it. */
static struct {
    Gpus *local_gpus;
    Cluster *recalled;    /* from the database */
    int64_t deadline_us;  /* for nodes that are connecting, shared by all jobs */
    json_t *left_on_cpus; /* the names of the jobs that the default has put there */
} survey;

static char *database_path(void)
{
    return g_build_filename(client_home(), CONTROLLER_DATABASE, NULL);
}

static void look_at_this_machine(Node *node)
{
    Gpus *gpus = survey.local_gpus = survey.local_gpus ?: gpus_open(NULL);

    node->found.gpus = gpus != NULL;
    g_free(node->gpu_model);
    node->gpu_model = g_strdup(gpus ? gpus_model(gpus) : NULL);
}

/* Unsettled if only a controller can read the database. */
static GpuOffer recall_offer(const SyncSet *spec)
{
    if (!survey.recalled) {
        g_autofree char *path = database_path();

        if (!(survey.recalled = store_peek(path)))
            return GPUS_UNSETTLED;
        FOR_EACH (Node, node, survey.recalled->nodes) {
            node->connected = true;
            node->trying = false;
            if (!node->spec->ssh.host)
                look_at_this_machine(node);
        }
    }
    return core_gpu_offer(survey.recalled, spec->name, spec->node_selector);
}

static GpuOffer ask_for_offer(const SyncSet *spec)
{
    survey.deadline_us = survey.deadline_us ?: g_get_monotonic_time() + NODE_PATIENCE_MS * G_TIME_SPAN_MILLISECOND;
    for (;; g_usleep(10000)) {
        g_autoptr(json_t) answer =
            ask("offers_gpus", json_pack("{s:s, s:O*}", "name", spec->name, "node_selector", spec->node_selector));

        if (json_integer_value(answer) != GPUS_UNSETTLED || g_get_monotonic_time() > survey.deadline_us)
            return (GpuOffer)json_integer_value(answer);
    }
}

static bool accept_offer(const SyncSet *spec, GpuOffer offer, GPtrArray *notes)
{
    if (offer == GPUS_UNSETTLED)
        offer = ask_for_offer(spec);
    return offer == GPUS_HELD || (offer == GPUS_READY && cuda_can_be_default(notes));
}

/* With no database yet the cluster is this machine, and there is no node to wait for. */
bool cluster_offers_gpus(const SyncSet *spec, GPtrArray *notes)
{
    g_autofree char *path = database_path();

    if (accept_offer(spec, g_file_test(path, G_FILE_TEST_EXISTS) ? GPUS_UNSETTLED : recall_offer(spec), notes))
        return true;
    survey.left_on_cpus = survey.left_on_cpus ?: json_object();
    json_object_set_new(survey.left_on_cpus, spec->name, json_true());
    return false;
}

void note_gpus_passed_over(const Specs *specs)
{
    g_autoptr(GPtrArray) unsaid = g_ptr_array_new_with_free_func(g_free);

    FOR_EACH (SyncSet, spec, specs->syncsets) {
        g_autofree char *note = g_strconcat(
            spec->name, ": it trains on CPUs; \"resources: {gpus: 1}\" moves it to the new nodes' GPUs", NULL);

        if (json_object_get(survey.left_on_cpus, spec->name) && accept_offer(spec, GPUS_UNSETTLED, unsaid))
            print_note(note);
    }
}

bool cluster_would_offer_gpus(const SyncSet *spec, GPtrArray *notes)
{
    return accept_offer(spec, client_connect_if_running() ? GPUS_UNSETTLED : recall_offer(spec), notes);
}
