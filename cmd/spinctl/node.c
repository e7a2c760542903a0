#include "cmd/spinctl/node.h"

#include <unistd.h>

#include "cmd/cli/view/job.h"
#include "cmd/spinctl/client.h"
#include "cmd/spinctl/spec_input.h"
#include "scheduler/nodes/ssh/host_key.h"

enum {
    LIST_PATIENCE_MS = 3000,
    /* A first contact copies the agent. */
    ADD_PATIENCE_MS = 120000,
    CHECK_POLL_US = 50000,
};

static const json_t *find_node(const json_t *nodes, const char *name)
{
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (g_str_equal(json_get_string(json_array_get(nodes, i), "name"), name))
            return json_array_get(nodes, i);
    return NULL;
}

bool apply_nodes(const GPtrArray *nodes, bool dry_run)
{
    g_autoptr(json_t) replies = json_array();
    bool all_answer = true, replaced = false, has_local = false;

    FOR_EACH (NodeSpec, spec, nodes)
        json_array_append_new(replies,
                              ask("apply_node", json_pack("{s:O, s:b}", "spec", spec->json, "dry_run", dry_run)));

    g_autoptr(json_t) listed = nodes->len && !dry_run ? ask_for_nodes(ADD_PATIENCE_MS) : NULL;
    for (guint i = 0; i < nodes->len; i++) {
        const NodeSpec *spec = nodes->pdata[i];
        const json_t *reply = json_array_get(replies, i), *node = find_node(listed, spec->name);
        const char *reason = json_get_string(node, "reason") ?: "", *summary = json_get_string(reply, "summary");
        g_autofree char *memory = format_memory(node, "memory_bytes");

        if (!node)
            print_sentence(stdout, "node %s: %s (dry run)", spec->name, summary);
        else if (*reason)
            print_sentence(stdout, "node %s: %s; it is %s: %s", spec->name, summary, json_get_string(node, "state"),
                           reason);
        else
            print_sentence(stdout, "node %s: %s; it is %s with %g CPUs, %s and %" G_GINT64_FORMAT " GPUs", spec->name,
                           summary, json_get_string(node, "state"), json_get_number(node, "cpus"), memory,
                           json_get_int(node, "gpus"));
        all_answer &= !*reason;
        replaced |= json_get_bool(reply, "replaces_implicit");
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

static int list(const Verb *verb, char **argv)
{
    Format format;

    g_strfreev(parse_arguments(verb, argv, &(Syntax){.richest = FORMAT_JSON}, &format));

    g_autoptr(json_t) nodes = ask_for_nodes(LIST_PATIENCE_MS);
    if (format == FORMAT_JSON) {
        print_json(nodes);
        return EXIT_DONE;
    }

    g_autoptr(Table) table = table_new("NAME", "STATE", "CPUS", "MEMORY", "GPUS", "JOBS", "REASON", NULL);
    table_ends_in_prose(table);
    table_may_drop(table, "MEMORY,CPUS,JOBS,GPUS");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const char *state = json_get_string(node, "state");
        g_autofree char *memory = format_memory(node, "memory_bytes");

        table_add(table, "%s", json_get_string(node, "name"));
        table_add(table, "%s", state);
        table_set_ink(table, g_str_equal(state, "Ready")      ? INK_GREEN
                             : g_str_equal(state, "Draining") ? INK_YELLOW
                                                              : INK_RED);
        table_add(table, "%g", json_get_number(node, "cpus"));
        table_add(table, "%s", memory);
        table_add(table, "%" G_GINT64_FORMAT, json_get_int(node, "gpus"));
        table_add(table, "%zu", json_array_size(json_object_get(node, "jobs")));
        table_add(table, "%s", json_get_string(node, "reason"));
    }
    print_table(table);
    return EXIT_DONE;
}

/* The nodes work at the same time. Each finding gains its node's name. */
static json_t *gather_findings(const GPtrArray *names, json_t *env)
{
    g_autofree char *id = g_uuid_string_random();
    g_autoptr(json_t) by_node = json_object();
    json_t *all = json_array(), *finding;
    size_t i;

    for (; json_object_size(by_node) < names->len; g_usleep(CHECK_POLL_US)) {
        FOR_EACH (char, name, names) {
            if (json_object_get(by_node, name))
                continue;

            g_autoptr(json_t) findings =
                ask("check_node", json_pack("{s:o, s:s, s:O*}", "name", json_text(name), "id", id, "env", env));
            if (json_is_array(findings))
                json_object_set(by_node, name, findings);
        }
    }
    FOR_EACH (char, name, names) {
        json_array_foreach (json_object_get(by_node, name), i, finding) {
            json_object_set_new(finding, "node", json_string(name));
            json_array_append(all, finding);
        }
    }
    return all;
}

static int check(const Verb *verb, char **argv)
{
    static const Ink inks[] = {[FINDING_OK] = INK_GREEN,
                               [FINDING_WARNING] = INK_YELLOW,
                               [FINDING_SKIPPED] = INK_PLAIN,
                               [FINDING_FAILED] = INK_RED};
    g_auto(GStrv) pairs = NULL;
    GOptionEntry options[] = {
        {"env", 0, 0, G_OPTION_ARG_STRING_ARRAY, &pairs, "A variable that your jobs set; may be repeated", "K=V"},
        {0},
    };
    Format format;
    g_auto(GStrv) words = parse_arguments(verb, argv, &(Syntax){options, 0, 1, FORMAT_JSON}, &format);
    g_autoptr(json_t) env = parse_pairs("--env", pairs), nodes = ask_for_nodes(0);
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    if (words[0])
        g_ptr_array_add(names, words[0]);
    for (size_t i = 0; !words[0] && i < json_array_size(nodes); i++)
        g_ptr_array_add(names, (char *)json_get_string(json_array_get(nodes, i), "name"));

    g_autoptr(json_t) findings = gather_findings(names, env);
    g_autoptr(Table) table = table_new("NODE", "ITEM", "STATE", "DETAIL", NULL);
    bool has_failed = false;
    table_ends_in_prose(table);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        int state = json_get_enum(finding, "state", finding_state_names);

        state = state < 0 ? FINDING_FAILED : state;
        table_add(table, "%s", json_get_string(finding, "node"));
        table_add(table, "%s", json_get_string(finding, "item"));
        table_add(table, "%s", finding_state_names[state]);
        table_set_ink(table, inks[state]);
        table_add(table, "%s", json_get_string(finding, "detail"));
        has_failed |= state == FINDING_FAILED;
    }
    if (format == FORMAT_JSON)
        print_json(findings);
    else
        print_table(table);
    return has_failed ? EXIT_JOB_FAILED : EXIT_DONE;
}

static int change(const Verb *verb, char **argv)
{
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){NULL, 1, G_MAXINT}, NULL);
    bool remove = g_str_equal(verb->name, "remove"), drain = g_str_equal(verb->name, "drain");

    for (char **name = names; *name; name++) {
        json_decref(ask("change_node", json_pack("{s:s, s:b, s:b}", "name", *name, "remove", remove, "drain", drain)));
        print_sentence(stdout, "node %s %s", *name,
                       remove  ? "is removed, once what runs there has moved"
                       : drain ? "is draining: what runs there checkpoints and moves"
                               : "takes jobs again");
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
