#include "cmd/spin-train/launcher.h"

#include "agent/host/gpus.h"
#include "agent/host/inventory.h"
#include "syncset/base/units.h"
#include "syncset/spec/spec.h"
#include "trainer/device/loader/cuda_loader.h"
#include "trainer/device/module_file.h"

typedef struct {
    const char *rank, *world_size;
    const char *const *identifying;
} Variables;

/* Not the count of restarts, which each of torchrun's nodes keeps for itself. */
static const Variables torchrun = {
    "RANK", "WORLD_SIZE",
    (const char *const[]){"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", 0}};
/* Not SLURM_NTASKS, which a batch script has too, though it is one process. */
static const Variables srun = {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
                               (const char *const[]){"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", 0}};

static int count_or(const char *name, int otherwise)
{
    int64_t value;

    return parse_count(g_getenv(name) ?: "", G_MAXINT, &value) && value > 0 ? (int)value : otherwise;
}

/* Slurm lists the tasks of each node as in "4(x2),3". */
static int slurm_tasks_here(void)
{
    g_auto(GStrv) runs = g_strsplit(g_getenv("SLURM_STEP_TASKS_PER_NODE") ?: "", ",", -1);
    int64_t nodes_before = count_or("SLURM_NODEID", 0);

    for (char **run = runs; *run; run++) {
        char *rest;
        int64_t tasks = g_ascii_strtoll(*run, &rest, 10);
        int64_t nodes = g_str_has_prefix(rest, "(x") ? g_ascii_strtoll(rest + 2, NULL, 10) : 1;

        if (nodes > nodes_before)
            return (int)CLAMP(tasks, 1, MAX_RANKS);
        nodes_before -= MAX(nodes, 0);
    }
    return 1;
}

static bool read_number(const char *name, int least, int most, int *number, GError **error)
{
    const char *text = g_getenv(name);
    int64_t value;

    if (!text)
        return fail(error, SPIN_ERROR_INPUT, "the launcher has not set %s", name);
    if (!parse_count(text, most, &value) || value < least)
        return fail(error, SPIN_ERROR_INPUT, "%s is \"%.40s\", not a number from %d to %d", name, text, least, most);
    *number = (int)value;
    return true;
}

static void name_after(char *name, size_t bytes, const char *facts)
{
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, facts, -1);

    g_strlcpy(name, digest, bytes);
}

static bool read_place(Launcher *launcher, const Variables *variables, GError **error)
{
    if (!read_number(variables->world_size, 1, MAX_RANKS, &launcher->world_size, error) ||
        !read_number(variables->rank, 0, launcher->world_size - 1, &launcher->rank, error))
        return false;

    g_autoptr(GString) facts = g_string_new(SPIN_VERSION);
    g_string_append_printf(facts, "\n%d", launcher->world_size);
    for (const char *const *name = variables->identifying; *name; name++)
        g_string_append_printf(facts, "\n%s", g_getenv(*name) ?: "");

    name_after(launcher->id, sizeof launcher->id, facts->str);
    return true;
}

/*
 * When a node joins or leaves, torchrun starts its ranks again and counts no restart. Users reuse run ids, but each
 * torchrun process has a folder with a random name, in which an error file is attempt_N/RANK/error.json.
 */
static void name_supervisor(Launcher *launcher)
{
    const char *run_id = g_getenv("TORCHELASTIC_RUN_ID"), *error_file = g_getenv("TORCHELASTIC_ERROR_FILE") ?: "";
    const char *attempt = g_strrstr(error_file, "/attempt_") ?: error_file;
    g_autofree char *facts =
        g_strdup_printf("%s\n%s\n%.*s", g_get_host_name(), run_id ?: "", (int)(attempt - error_file), error_file);

    /* "none" is torchrun's default. */
    if (run_id && (attempt > error_file || !g_str_equal(run_id, "none")))
        name_after(launcher->supervisor, sizeof launcher->supervisor, facts);
}

bool launcher_read(Launcher *launcher, GError **error)
{
    int cores = (int)MAX(node_allowance().millicpus / 1000, 1);

    *launcher = (Launcher){
        .world_size = 1,
        .on_one_node = true,
        .restarted = count_or("TORCHELASTIC_RESTART_COUNT", 0) || count_or("SLURM_RESTART_COUNT", 0),
        .cores = cores,
    };
    if (g_getenv(torchrun.rank)) {
        if (!read_place(launcher, &torchrun, error))
            return false;
        name_supervisor(launcher);
        launcher->local_rank = count_or("LOCAL_RANK", 0);
        launcher->on_one_node = count_or("LOCAL_WORLD_SIZE", 0) == launcher->world_size;
        launcher->cores = MAX(cores / count_or("LOCAL_WORLD_SIZE", 1), 1);
    } else if (g_getenv(srun.world_size)) {
        if (!read_place(launcher, &srun, error))
            return false;
        launcher->local_rank = count_or("SLURM_LOCALID", 0);
        launcher->on_one_node = count_or("SLURM_STEP_NUM_NODES", 0) == 1;
        launcher->cores =
            CLAMP(count_or("SLURM_CPUS_PER_TASK", count_or("SLURM_CPUS_ON_NODE", 1) / slurm_tasks_here()), 1, cores);
    }
    return true;
}

int launcher_ranks_here(void)
{
    return g_getenv(torchrun.rank)     ? count_or("LOCAL_WORLD_SIZE", 1)
           : g_getenv(srun.world_size) ? slurm_tasks_here()
                                       : 1;
}

/* Slurm names the GPUs that it gives; the others may be within reach, but are not the job's. */
bool launcher_offers_gpus(const SyncSet *spec, GPtrArray *notes, void *unused)
{
    static int answer = -1;
    const char *visible = g_getenv("CUDA_VISIBLE_DEVICES");
    bool may = visible
                   ? g_ascii_isdigit(*visible) || g_str_has_prefix(visible, "GPU-") || g_str_has_prefix(visible, "MIG-")
                   : !g_getenv("SLURM_JOB_ID");

    if (answer < 0)
        answer = may && gpus_open(NULL) && cuda_can_be_default(notes);
    return answer;
}
