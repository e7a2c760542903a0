/* `spinctl node` adds, lists, checks, drains and removes nodes. */
#include "cmd/spinctl/node.h"

#include <math.h>
#include <unistd.h>

#include "cmd/cli/view/job.h"
#include "cmd/spinctl/rpc/ask.h"
#include "cmd/spinctl/submit/spec_input.h"
#include "scheduler/nodes/ssh/host_key.h"

enum {
    LIST_PATIENCE_MS = 3000,
    /* A first contact copies the agent. */
    ADD_PATIENCE_MS = 120000,
    CHECK_POLL_US = 50000,
};

static const NodeStatus *find_node(const NodeList *list, const char *name)
{
    FOR_EACH (NodeStatus, node, list->nodes)
        if (g_str_equal(node->name, name))
            return node;
    return NULL;
}

/* `node` is NULL after a dry run. */
static void print_applied(const char *name, const char *summary, const NodeStatus *node)
{
    g_autofree char *memory = node ? format_memory(node->memory_bytes) : NULL;

    if (!node)
        print_sentence(stdout, "node %s: %s (dry run)", name, summary);
    else if (*node->reason)
        print_sentence(stdout, "node %s: %s; it is %s: %s", name, summary, node_state_names[node->state], node->reason);
    else
        print_sentence(stdout, "node %s: %s; it is %s with %g CPUs, %s and %d GPUs", name, summary,
                       node_state_names[node->state], node->cpus, memory, node->gpus);
}

bool apply_nodes(const GPtrArray *nodes, bool dry_run)
{
    g_autoptr(GPtrArray) results = g_ptr_array_new_with_free_func((GDestroyNotify)node_applied_free);
    bool all_answer = true, replaced = false, has_local = false;

    FOR_EACH (NodeSpec, spec, nodes)
        g_ptr_array_add(results, ASK(apply_node, spec, dry_run));

    g_autoptr(NodeList) list = nodes->len && !dry_run ? ask_for_nodes(ADD_PATIENCE_MS) : NULL;
    for (guint i = 0; i < nodes->len; i++) {
        const NodeSpec *spec = nodes->pdata[i];
        const NodeApplied *applied = results->pdata[i];
        const NodeStatus *node = list ? find_node(list, spec->name) : NULL;

        print_applied(spec->name, applied->summary, node);
        all_answer &= !node || !*node->reason;
        replaced |= applied->replaces_implicit;
        has_local |= !spec->ssh.host;
    }
    if (replaced && !has_local)
        print_sentence(stdout, "from now on only listed nodes work; `spinctl node add local` lists this machine too");
    return all_answer;
}

static void accept_host_key(const NodeSpec *spec, const char *fingerprint)
{
    g_autoptr(UnknownKey) key = NULL;
    g_autoptr(GError) error = NULL;
    char answer[16] = "";

    if (!ssh_find_unknown_key(&spec->ssh, &key, &error))
        die_of(error);
    if (!key)
        return;
    if (fingerprint && !g_str_equal(fingerprint, key->fingerprint))
        die(EXIT_BAD_INPUT, "%s shows the %s key %s, not %s", spec->ssh.host, key->type, key->fingerprint, fingerprint);
    if (!fingerprint && !isatty(STDIN_FILENO))
        die(EXIT_BAD_INPUT, "%s is not a known host. If its %s key is right, add --fingerprint %s", spec->ssh.host,
            key->type, key->fingerprint);
    if (!fingerprint) {
        fprintf(stderr, "%s is not a known host. Its %s key is %s\nAccept it? [y/N] ", spec->ssh.host, key->type,
                key->fingerprint);
        if (!fgets(answer, sizeof answer, stdin) || g_ascii_tolower(*answer) != 'y')
            die(EXIT_BAD_INPUT, "the key was not accepted");
    }
    if (!ssh_accept_key(key, &error))
        die_of(error);
}

static int add(const Verb *verb, char **argv)
{
    g_autofree char *port = NULL, *identity = NULL, *known_hosts = NULL, *fingerprint = NULL, *work_dir = NULL;
    g_auto(GStrv) labels = NULL;
    GOptionEntry options[] = {
        {"port", 'p', 0, G_OPTION_ARG_STRING, &port, "sshd's port", "N"},
        {"identity-file", 'i', 0, G_OPTION_ARG_STRING, &identity, "A private key", "FILE"},
        {"known-hosts", 0, 0, G_OPTION_ARG_STRING, &known_hosts, "The file for the host's key", "FILE"},
        {"fingerprint", 0, 0, G_OPTION_ARG_STRING, &fingerprint,
         "Accept an unknown host, without asking, if this is its key", "SHA256:..."},
        {"work-dir", 0, 0, G_OPTION_ARG_STRING, &work_dir, "A folder on the node for Spin's files", "FOLDER"},
        {"label", 'l', 0, G_OPTION_ARG_STRING_ARRAY, &labels, "A label; may be repeated", "KEY=VALUE"},
        {0},
    };
    g_auto(GStrv) words = parse_arguments(verb, argv, &(Syntax){options, 1, 2}, NULL);
    const char *login = words[1] ?: words[0], *at = strrchr(login, '@'), *host = at ? at + 1 : login;
    g_autofree char *user = at ? g_strndup(login, at - login) : NULL;
    bool is_local = g_str_equal(login, "local");

    if (is_local && (port || identity || known_hosts || fingerprint))
        die(EXIT_BAD_INPUT, "this machine is reached without SSH, and takes no SSH options");

    json_t *ssh = is_local ? NULL
                           : json_pack("{s:s, s:s*, s:s*, s:s*, s:s*}", "host", host, "user", user, "port", port,
                                       "identity_file", identity, "known_hosts", known_hosts);
    g_autoptr(json_t) document = json_pack("{s:s, s:s, s:{s:s, s:o*}, s:{s:o*, s:s*}}", "apiVersion", "spin/v1", "kind",
                                           "Node", "metadata", "name", words[1] ? words[0] : host, "labels",
                                           parse_pairs("--label", labels), "spec", "ssh", ssh, "work_dir", work_dir);
    g_autoptr(Specs) specs = specs_from_options(document);
    if (!is_local)
        accept_host_key(specs->nodes->pdata[0], fingerprint);
    return apply_nodes(specs->nodes, false) ? EXIT_DONE : EXIT_NO_ANSWER;
}

/* Whole CPUs are an integer, and a GPU whose size is unknown has null. */
static json_t *node_to_json(const void *item)
{
    const NodeStatus *node = item;
    json_t *json = node_status_encode(node);

    if (node->cpus == floor(node->cpus))
        json_object_set_new(json, "cpus", json_integer((json_int_t)node->cpus));
    for (guint id = 0; id < node->gpu_memory_bytes->len; id++)
        if (!g_array_index(node->gpu_memory_bytes, int64_t, id))
            json_array_set_new(json_object_get(json, "gpu_memory_bytes"), id, json_null());
    return json;
}

static void print_nodes(const GPtrArray *nodes)
{
    static const Ink inks[] = {[NODE_READY] = INK_GREEN, [NODE_DRAINING] = INK_YELLOW, [NODE_UNREACHABLE] = INK_RED};
    g_autoptr(Table) table = table_new("NAME", "STATE", "CPUS", "MEMORY", "GPUS", "JOBS", "REASON", NULL);

    table_ends_in_prose(table);
    table_may_drop(table, "MEMORY,CPUS,JOBS,GPUS");
    FOR_EACH (NodeStatus, node, nodes) {
        g_autofree char *memory = format_memory(node->memory_bytes);

        table_add(table, "%s", node->name);
        table_add(table, "%s", node_state_names[node->state]);
        table_set_ink(table, inks[node->state]);
        table_add(table, "%g", node->cpus);
        table_add(table, "%s", memory);
        table_add(table, "%d", node->gpus);
        table_add(table, "%u", g_strv_length(node->jobs));
        table_add(table, "%s", node->reason);
    }
    print_table(table);
}

static int list(const Verb *verb, char **argv)
{
    Format format;

    g_strfreev(parse_arguments(verb, argv, &(Syntax){.richest = FORMAT_JSON}, &format));

    g_autoptr(NodeList) all = ask_for_nodes(LIST_PATIENCE_MS);
    if (format == FORMAT_JSON)
        print_json_array(all->nodes, node_to_json);
    else
        print_nodes(all->nodes);
    return EXIT_DONE;
}

/* Returns the CheckResult of each name. The nodes work at the same time. */
static GPtrArray *check_nodes(const GPtrArray *names, json_t *env)
{
    g_autofree char *id = g_uuid_string_random();
    GPtrArray *results = g_ptr_array_new_with_free_func((GDestroyNotify)check_result_free);

    g_ptr_array_set_size(results, (int)names->len);
    for (; g_ptr_array_find(results, NULL, NULL); g_usleep(CHECK_POLL_US)) {
        for (guint i = 0; i < names->len; i++) {
            g_autoptr(CheckProgress) progress = results->pdata[i] ? NULL : ASK(check_node, names->pdata[i], id, env);

            if (progress)
                results->pdata[i] = g_steal_pointer(&progress->result);
        }
    }
    return results;
}

static int report_findings(const GPtrArray *names, const GPtrArray *results, Format format)
{
    static const Ink inks[] = {[FINDING_OK] = INK_GREEN,
                               [FINDING_WARNING] = INK_YELLOW,
                               [FINDING_SKIPPED] = INK_PLAIN,
                               [FINDING_FAILED] = INK_RED};
    g_autoptr(Table) table = table_new("NODE", "ITEM", "STATE", "DETAIL", NULL);
    g_autoptr(json_t) all = json_array();
    bool has_failed = false;

    table_ends_in_prose(table);
    for (guint i = 0; i < names->len; i++) {
        FOR_EACH (Finding, finding, ((CheckResult *)results->pdata[i])->findings) {
            json_t *json = finding_encode(finding);

            json_object_set_new(json, "node", json_string(names->pdata[i]));
            json_array_append_new(all, json);
            table_add(table, "%s", (char *)names->pdata[i]);
            table_add(table, "%s", finding->item);
            table_add(table, "%s", finding_state_names[finding->state]);
            table_set_ink(table, inks[finding->state]);
            table_add(table, "%s", finding->detail);
            has_failed |= finding->state == FINDING_FAILED;
        }
    }
    if (format == FORMAT_JSON)
        print_json(all);
    else
        print_table(table);
    return has_failed ? EXIT_JOB_FAILED : EXIT_DONE;
}

static int check(const Verb *verb, char **argv)
{
    g_auto(GStrv) pairs = NULL;
    GOptionEntry options[] = {
        {"env", 0, 0, G_OPTION_ARG_STRING_ARRAY, &pairs, "A variable that your jobs set; may be repeated", "K=V"},
        {0},
    };
    Format format;
    g_auto(GStrv) words = parse_arguments(verb, argv, &(Syntax){options, 0, 1, FORMAT_JSON}, &format);
    g_autoptr(json_t) env = parse_pairs("--env", pairs);
    g_autoptr(NodeList) all = ask_for_nodes(0);
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    if (words[0])
        g_ptr_array_add(names, words[0]);
    else
        FOR_EACH (NodeStatus, node, all->nodes)
            g_ptr_array_add(names, node->name);

    g_autoptr(GPtrArray) results = check_nodes(names, env);
    return report_findings(names, results, format);
}

static int change(const Verb *verb, char **argv)
{
    static const char *const outcomes[] = {[NODE_CHANGE_DRAIN] = "is draining: what runs there checkpoints and moves",
                                           [NODE_CHANGE_UNDRAIN] = "takes jobs again",
                                           [NODE_CHANGE_REMOVE] = "is removed, once what runs there has moved"};
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){NULL, 1, G_MAXINT}, NULL);
    NodeChange wanted = g_str_equal(verb->name, "remove")  ? NODE_CHANGE_REMOVE
                        : g_str_equal(verb->name, "drain") ? NODE_CHANGE_DRAIN
                                                           : NODE_CHANGE_UNDRAIN;

    for (char **name = names; *name; name++) {
        TELL(change_node, *name, wanted);
        print_sentence(stdout, "node %s %s", *name, outcomes[wanted]);
    }
    return EXIT_DONE;
}

static int run(const Verb *verb, char **argv)
{
    const Verb *const verbs[] = {
        &(Verb){"add", "[ALIAS] [USER@]HOST", "Add a machine that you can SSH into, or this one: `local`", add,
                "spinctl node add gpu1\n"
                "spinctl node add big ada@10.1.0.7 --label rack=a"},
        &(Verb){"list", "", "List the nodes", list},
        &(Verb){"check", "[NODE]", "Check the driver, the libraries and each free GPU, on one node or all", check,
                "spinctl node check\n"
                "spinctl node check gpu1 --env SPIN_CUDA_LIBRARIES=/opt/cuda/lib"},
        &(Verb){"drain", "NODE...", "Move all jobs off a node, and keep new ones off it", change},
        &(Verb){"undrain", "NODE...", "Let a node take jobs again", change},
        &(Verb){"remove", "NODE...", "Drain a node and forget it", change},
        NULL,
    };

    return run_verb(argv[0], verb->summary, verbs, argv);
}

const Verb verb_node = {"node", "", "Add, list, check, drain and remove nodes", run};
