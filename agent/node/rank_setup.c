/* What a rank is given: its environment, and its command line or the engine's settings. */
#include "agent/host/route.h"
#include "agent/node/gang.h"
#include "agent/process/processes.h"
#include "syncset/protocol/gpu_names.h"

/* For checking NCCL on a machine with one GPU, whose Node claims more. */
#define SHARE_VARIABLE "SPIN_TEST_SHARE_GPU"

const json_t *rank_booking(const RankProcess *rank)
{
    return json_array_get(json_object_get(rank->gang->launch, "ranks"), rank->local_rank);
}

char *rank_token(const RankProcess *rank)
{
    return g_strdup_printf("%s/%d/", json_get_string(rank->gang->launch, "token"), rank->rank);
}

static void set_number(json_t *env, const char *name, int64_t value)
{
    json_object_set_new(env, name, json_sprintf("%" G_GINT64_FORMAT, value));
}

/* All the gang's GPUs on this node, in rank order, so that LOCAL_RANK indexes them. */
static json_t *list_gpus(const Gang *gang, bool by_number)
{
    g_autoptr(GString) names = g_string_new(NULL);

    for (int i = 0; i < gang->n_ranks; i++) {
        for (uint64_t gpus = json_get_int(rank_booking(&gang->ranks[i]), "gpus"); gpus; gpus &= gpus - 1) {
            int id = __builtin_ctzll(gpus);
            g_autofree char *name = by_number ? g_strdup_printf("%d", gpus_cuda_number(gang->agent->gpus, id))
                                              : gpus_cuda_name(gang->agent->gpus, id);

            g_string_append_printf(names, "%s%s", names->len ? "," : "", name);
        }
    }
    return json_text(names->str);
}

/* What torchrun and DeepSpeed's launcher set, beyond what the engine needs too. */
static void add_launcher_variables(const RankProcess *rank, json_t *env)
{
    const Gang *gang = rank->gang;
    int64_t node = json_get_int(gang->launch, "group_rank"), nodes = json_get_int(gang->launch, "group_count");
    g_autofree char *interface = interface_towards(json_get_string(gang->launch, "master_address"));

    set_number(env, "GROUP_RANK", node);
    set_number(env, "NODE_RANK", node);
    set_number(env, "CROSS_RANK", node);
    set_number(env, "GROUP_WORLD_SIZE", nodes);
    set_number(env, "CROSS_SIZE", nodes);
    set_number(env, "LOCAL_SIZE", gang->n_ranks);
    set_number(env, "ROLE_RANK", rank->rank);
    set_number(env, "ROLE_WORLD_SIZE", json_get_int(gang->launch, "world_size"));
    set_number(env, "TORCHELASTIC_RESTART_COUNT", json_get_int(gang->launch, "attempt") - 1);
    set_number(env, "TORCHELASTIC_MAX_RESTARTS", gang->spec->restart.max_restarts);
    json_object_set_new(env, "TORCHELASTIC_RUN_ID", json_string(gang->spec->name));
    if (interface)
        json_object_set_new(env, "GLOO_SOCKET_IFNAME", json_text(interface));
}

static void add_engine_gpu(const RankProcess *rank, json_t *env)
{
    bool shares = json_object_get(rank->gang->spec->env, SHARE_VARIABLE);

    set_number(env, GPU_VARIABLE, shares ? 0 : rank->local_rank);
    /* NCCL refuses two ranks on one GPU of one host. */
    if (shares)
        json_object_set_new(env, "NCCL_HOSTID", json_sprintf("spin-rank-%d", rank->rank));
}

static json_t *environment(const RankProcess *rank)
{
    const Gang *gang = rank->gang;
    const json_t *launch = gang->launch;
    g_autofree char *output = gang->shared ? g_strdup(gang->spec->output_dir) : gang_path(gang, "output");
    g_autofree char *token = rank_token(rank);
    g_autofree char *interface = nccl_interface_towards(json_get_string(launch, "master_address"));
    /* CUDA would otherwise number the GPUs by speed. */
    json_t *env = json_pack("{s:s, s:o, s:O, s:o, s:s}", "SPIN_JOB", gang->spec->name, "SPIN_OUTPUT_DIR",
                            json_text(output), "MASTER_ADDR", json_object_get(launch, "master_address"),
                            "CUDA_VISIBLE_DEVICES", list_gpus(gang, false), "CUDA_DEVICE_ORDER", "PCI_BUS_ID");

    json_object_set_new(env, "SPIN_GPU_NUMBERS", list_gpus(gang, true));
    set_number(env, "SPIN_ATTEMPT", json_get_int(launch, "attempt"));
    set_number(env, "RANK", rank->rank);
    set_number(env, "LOCAL_RANK", rank->local_rank);
    set_number(env, "WORLD_SIZE", json_get_int(launch, "world_size"));
    set_number(env, "LOCAL_WORLD_SIZE", gang->n_ranks);
    set_number(env, "MASTER_PORT", gang->master_port);
    set_number(env, "OMP_NUM_THREADS", json_get_int(launch, "threads"));
    if (!gang->spec->train)
        add_launcher_variables(rank, env);
    else if (gang->spec->resources.gpus > 0)
        add_engine_gpu(rank, env);
    if (interface)
        json_object_set_new(env, "NCCL_SOCKET_IFNAME", json_text(interface));
    json_object_update(env, gang->spec->env);
    json_object_set_new(env, RANK_TOKEN_VARIABLE, json_string(token));
    return env;
}

static gboolean substitute(const GMatchInfo *match, GString *result, void *env)
{
    g_autofree char *whole = g_match_info_fetch(match, 0);
    g_autofree char *name = g_match_info_fetch(match, 1);
    const char *value = json_get_string(env, name);

    g_string_append(result, !value ? whole : whole[1] == '$' ? whole + 1 : value);
    return false;
}

/* $(X) becomes X's value, and $$(X) becomes $(X). A name that is not set stays as it is, for a shell's $(date). */
static json_t *expand_command(const json_t *command, json_t *env)
{
    static GRegex *reference;
    json_t *argv = json_array();

    reference = reference ?: g_regex_new("\\$?\\$\\(([A-Za-z_][A-Za-z0-9_]*)\\)", 0, 0, NULL);
    for (size_t i = 0; i < json_array_size(command); i++) {
        g_autofree char *word = g_regex_replace_eval(reference, json_string_value(json_array_get(command, i)), -1, 0, 0,
                                                     substitute, env, NULL);

        json_array_append_new(argv, json_string(word));
    }
    return argv;
}

static json_t *command_setup(const Gang *gang, json_t *env)
{
    const char *workdir = gang->spec->workdir;
    g_autofree char *folder = !workdir          ? gang_path(gang, "work")
                              : *workdir == '~' ? g_build_filename(g_get_home_dir(), workdir + 1, NULL)
                                                : g_strdup(workdir);

    return json_pack("{s:o, s:o, s:o, s:s*}", "argv", expand_command(gang->spec->command, env), "env", env, "folder",
                     json_text(folder), "setup", gang->spec->setup);
}

static json_t *engine_setup(const RankProcess *rank, json_t *env)
{
    static const char *const passed_on[] = {"spec",    "token",          "world_size",
                                            "threads", "master_address", "global_batch_size"};
    const Gang *gang = rank->gang;
    g_autofree char *inputs = gang_path(gang, "inputs");
    const char *at_home = json_get_string(gang->launch, "resume_path");
    g_autofree char *resume = !at_home || gang->resume_in_place ? g_strdup(at_home) : gang_path(gang, "resume");
    g_autofree char *staging = spool_folder(gang);
    g_autofree char *verdicts = g_build_filename(gang->agent->folder, VERDICTS_FOLDER, NULL);
    json_t *setup =
        json_pack("{s:o, s:i, s:i, s:o, s:o, s:o}", "env", env, "rank", rank->rank, "master_port", gang->master_port,
                  "inputs", json_text(inputs), "resume", json_text(resume), "staging", json_text(staging));
    json_object_set_new(setup, "verdicts", json_text(verdicts));
    for (size_t i = 0; i < G_N_ELEMENTS(passed_on); i++)
        json_object_set(setup, passed_on[i], json_object_get(gang->launch, passed_on[i]));
    return setup;
}

json_t *rank_setup(const RankProcess *rank)
{
    const SyncSet *spec = rank->gang->spec;
    json_t *env = environment(rank), *cpus = json_array();
    json_t *setup = spec->train ? engine_setup(rank, env) : command_setup(rank->gang, env);

    for (int id = 0; id < CPU_SETSIZE; id++)
        if (CPU_ISSET(id, &rank->cpus))
            json_array_append_new(cpus, json_integer(id));
    json_object_set_new(setup, "cpus", cpus);
    if (spec->resources.memory_bytes != UNSET)
        json_object_set_new(setup, "memory_limit_bytes", json_integer(spec->resources.memory_bytes));
    return setup;
}
