#include "cmd/spinctl/submit/gpu_default.h"

#include "agent/host/gpus.h"
#include "cmd/spinctl/rpc/ask.h"
#include "syncset/protocol/home.h"
#include "trainer/device/module_file.h"

enum {
    POLL_US = 10000
};

struct GpuDefault {
    bool starts_controller;
    GHashTable *left_on_cpus; /* The names of the jobs that the default has put there. */

    /* These are costly, so they are set when the first job needs them. */
    Client *read_only;
    int64_t deadline_us; /* All jobs together wait until then for nodes that are connecting. */
};

GpuDefault *gpu_default_new(bool starts_controller)
{
    return NEW(GpuDefault, starts_controller, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));
}

void gpu_default_free(GpuDefault *gpus)
{
    g_clear_pointer(&gpus->read_only, client_free);
    g_hash_table_unref(gpus->left_on_cpus);
    g_free(gpus);
}

/* Returns NULL if only a running controller can read the database. */
static GpuAnswer *ask_read_only(GpuDefault *gpus, const SyncSet *spec)
{
    /* The driver's library stays open for as long as the process lasts. */
    static Gpus *local_gpus;

    if (!gpus->read_only) {
        gpus->read_only = client_new(spin_home(), CLIENT_READS_DATABASE);
        local_gpus = local_gpus ?: gpus_open(NULL);
    }
    return CALL(gpus->read_only, gpu_offer, NULL, spec->name, spec->node_selector, local_gpus != NULL,
                local_gpus ? gpus_model(local_gpus) : NULL);
}

static GpuAnswer *ask_running(GpuDefault *gpus, const SyncSet *spec)
{
    gpus->deadline_us = gpus->deadline_us ?: g_get_monotonic_time() + NODE_PATIENCE_MS * G_TIME_SPAN_MILLISECOND;
    for (;; g_usleep(POLL_US)) {
        g_autoptr(GpuAnswer) answer = ASK(gpu_offer, spec->name, spec->node_selector);

        if (!answer->may_change || g_get_monotonic_time() > gpus->deadline_us)
            return g_steal_pointer(&answer);
    }
}

/* In a new home the cluster is this machine, and there is no node to wait for. */
static bool gets_gpu(GpuDefault *gpus, const SyncSet *spec, GPtrArray *notes)
{
    bool asks_running = gpus->starts_controller ? !home_is_new(spin_home()) : client_connect(spin_client());
    g_autoptr(GpuAnswer) answer = (asks_running ? NULL : ask_read_only(gpus, spec)) ?: ask_running(gpus, spec);

    return answer->is_held || (answer->is_available && cuda_can_be_default(notes));
}

static bool decide(const SyncSet *spec, GPtrArray *notes, void *data)
{
    GpuDefault *gpus = data;

    if (gets_gpu(gpus, spec, notes))
        return true;
    g_hash_table_add(gpus->left_on_cpus, g_strdup(spec->name));
    return false;
}

void gpu_default_attach(GpuDefault *gpus, Specs *specs)
{
    specs->offers_gpus = decide;
    specs->offers_gpus_data = gpus;
}

void gpu_default_note_missed(GpuDefault *gpus, const Specs *specs)
{
    g_autoptr(GPtrArray) unsaid = g_ptr_array_new_with_free_func(g_free);

    FOR_EACH (SyncSet, spec, specs->syncsets) {
        g_autofree char *note = g_strconcat(
            spec->name, ": it trains on CPUs; \"resources: {gpus: 1}\" moves it to the new nodes' GPUs", NULL);

        if (g_hash_table_contains(gpus->left_on_cpus, spec->name) && gets_gpu(gpus, spec, unsaid))
            print_note(note);
    }
}
