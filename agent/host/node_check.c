/* `spinctl node check` on a node. Each GPU is probed by a process of its own, since a fault may end or hang one. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "agent/agent.h"
#include "agent/entry.h"
#include "syncset/base/background.h"
#include "syncset/protocol/gpu_names.h"
#include "syncset/spec/spec.h"

#define POLL_US 20000

typedef struct {
    Agent *agent;
    json_t *request, *findings;
    int64_t deadline_us;
} Check;

typedef struct {
    GPid pid;
    Fd output;
    GError *error;
} Probe;

static Probe start_probe(const Check *check, const char *visible)
{
    json_t *variables = json_object_get(check->request, "env");
    g_autofree char *verdicts = g_build_filename(check->agent->folder, VERDICTS_FOLDER, NULL);
    g_auto(GStrv) argv = agent_command(check->agent, json_get_string(variables, "LD_LIBRARY_PATH"), "probe", verdicts);
    g_auto(GStrv) environment = g_environ_setenv(agent_environment(variables), "CUDA_VISIBLE_DEVICES", visible, true);
    Probe probe = {.output = memfd_create("findings", MFD_CLOEXEC)};

    environment = g_environ_setenv(environment, "CUDA_DEVICE_ORDER", "PCI_BUS_ID", true);
    g_spawn_async_with_fds(NULL, argv, environment, G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL,
                           &probe.pid, -1, probe.output, -1, &probe.error);
    return probe;
}

static void forget(GPid pid, int status, void *data)
{
}

/* One that is stuck in the driver outlives even SIGKILL, so it is not waited for. */
static bool await_probe(const Check *check, GPid pid)
{
    for (; waitpid(pid, NULL, WNOHANG) == 0; g_usleep(POLL_US)) {
        if (g_get_monotonic_time() > check->deadline_us) {
            kill(pid, SIGKILL);
            g_child_watch_add(pid, forget, NULL);
            return false;
        }
    }
    return true;
}

static json_t *finish_probe(const Check *check, Probe probe)
{
    g_autoptr(GError) error = probe.error;
    g_auto(Fd) output = probe.output;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", output), *text = NULL;
    bool has_ended = !error && await_probe(check, probe.pid);

    if (error || !g_file_get_contents(path, &text, NULL, &error))
        return json_pack("[o]", finding_new("GPU", FINDING_FAILED, "%s", error->message));
    /* Libraries may have printed something before the last line. */
    return json_loads(strrchr(text, '\n') ?: "", JSON_DISABLE_EOF_CHECK, NULL)
               ?: json_pack("[o]", finding_new("GPU", FINDING_FAILED, "the check %s; %s/agent.log may say more",
                                               has_ended ? "crashed" : "did not end in time", check->agent->folder));
}

/* Every probe finds the same libraries, so only the first to get that far reports them. */
static void add_findings(Check *check, json_t *of_gpus, const char *gpu_item, Probe probe)
{
    g_autoptr(json_t) found = finish_probe(check, probe);
    bool is_first = json_array_size(check->findings) == 0;
    json_t *finding;
    size_t i;

    json_array_foreach (found, i, finding) {
        if (g_strcmp0(json_get_string(finding, "item"), "GPU") == 0) {
            json_object_set_new(finding, "item", json_string(gpu_item));
            json_array_append(of_gpus, finding);
        } else if (is_first) {
            json_array_append(check->findings, finding);
        }
    }
}

static json_t *explain_no_gpus(const Agent *agent)
{
    g_autoptr(GError) error = NULL;

    if (agent->gpus)
        return finding_new("GPU", FINDING_SKIPPED, "its gpu_ids are empty");
    g_free(gpus_open(&error));
    return finding_new("GPU", error ? FINDING_FAILED : FINDING_SKIPPED, "%s; `spinctl shutdown` makes Spin look again",
                       error ? error->message : "none was found; if it has one, install NVIDIA's driver, 580 or later");
}

static bool run_check(void *data, GError **error)
{
    Check *check = data;
    uint64_t gpus = json_get_int(check->request, "gpus"), free_gpus = json_get_int(check->request, "free_gpus");
    uint64_t lost_gpus = json_get_int(check->request, "lost_gpus");
    g_autoptr(json_t) of_gpus = json_array();
    Probe probes[MAX_GPUS];

    for (int id = 0; id < MAX_GPUS; id++) {
        g_autofree char *name = gpus_cuda_name(check->agent->gpus, id);

        probes[id] = free_gpus >> id & 1 ? start_probe(check, name) : (Probe){0};
    }
    for (int id = 0; id < MAX_GPUS; id++) {
        g_autofree char *item = g_strdup_printf("GPU %d", id);

        if (free_gpus >> id & 1)
            add_findings(check, of_gpus, item, probes[id]);
        else if (lost_gpus >> id & 1)
            json_array_append_new(
                of_gpus,
                finding_new(item, FINDING_FAILED,
                            "it is lost, or this user may not open it; see nvidia-smi, or leave it out of gpu_ids"));
        else if (gpus >> id & 1)
            json_array_append_new(of_gpus, finding_new(item, FINDING_SKIPPED, "it is in use"));
    }
    if (!gpus)
        json_array_append_new(of_gpus, explain_no_gpus(check->agent));
    else if (!free_gpus)
        add_findings(check, of_gpus, "libraries", start_probe(check, ""));
    json_array_extend(check->findings, of_gpus);
    return true;
}

static void on_checked(void *data, const GError *error)
{
    g_autofree Check *check = data;
    g_autoptr(json_t) request = check->request, findings = check->findings;

    if (check->agent->heartbeat)
        wire_send(check->agent->wire, json_pack("{s:s, s:O?, s:O}", "type", "checked", "id",
                                                json_object_get(request, "id"), "findings", findings));
}

void node_check_start(Agent *agent, json_t *request)
{
    Check check = {agent, json_deep_copy(request), json_array(),
                   g_get_monotonic_time() + PROBE_SECONDS * G_TIME_SPAN_SECOND};

    run_in_background(run_check, on_checked, g_memdup2(&check, sizeof check));
}
