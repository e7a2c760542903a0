#include "scheduler/nodes/ssh/host_key.h"

#include <fcntl.h>
#include <glib/gstdio.h>

#include "scheduler/nodes/ssh/target.h"

/* OpenSSH fetches it into a scratch file, so that proxies, aliases and hashed names work as the user has them. */
static bool fetch_key(const SshSpec *spec, const char *scratch, UnknownKey *key, GError **error)
{
    g_autofree char *scratch_option = openssh_path_option("UserKnownHostsFile", scratch);
    g_auto(GStrv) argv = openssh_command(spec,
                                         (const char *[]){scratch_option, "-oStrictHostKeyChecking=accept-new",
                                                          "-oPreferredAuthentications=none", "-oCheckHostIP=no",
                                                          "-oControlPath=none", "-oConnectTimeout=10", NULL},
                                         "true");
    g_autofree char *complaint = NULL;
    g_autofree char *output = run_tool((const char *const *)argv, &complaint, error);

    if (!output || !g_file_get_contents(scratch, &key->line, NULL, error))
        return false;
    if (!*key->line)
        return true;

    g_autofree char *described =
        run_tool((const char *[]){"ssh-keygen", "-l", "-E", "sha256", "-f", scratch, NULL}, NULL, error);
    g_auto(GStrv) words = g_strsplit(described ?: "", " ", 3);
    g_auto(GStrv) fields = g_strsplit(key->line, " ", 3);
    if (g_strv_length(words) == 3 && g_strv_length(fields) == 3) {
        key->fingerprint = g_strdup(words[1]);
        key->type = g_strdup(fields[1]);
    }
    return described;
}

bool ssh_find_unknown_key(const SshSpec *spec, const char *spare_known_hosts, UnknownKey **found, GError **error)
{
    g_autoptr(Target) target = target_resolve(spec, spare_known_hosts, error);
    g_autoptr(UnknownKey) key = g_new0(UnknownKey, 1);
    g_autofree char *scratch = NULL;

    *found = NULL;
    if (!target || target->keys->len > 0)
        return target;

    g_auto(Fd) fd = g_file_open_tmp("spin-host-key-XXXXXX", &scratch, error);
    bool fetched = fd >= 0 && fetch_key(spec, scratch, key, error);
    if (fd >= 0)
        g_unlink(scratch);
    key->file = g_strdup(target->known_hosts);
    /* With no key, the host did not answer; connecting to it says why. */
    if (fetched && key->fingerprint)
        *found = g_steal_pointer(&key);
    return fetched;
}

bool ssh_accept_key(const UnknownKey *key, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(key->file);
    g_autofree char *before = NULL;
    size_t bytes = 0;

    g_mkdir_with_parents(folder, 0700);
    g_file_get_contents(key->file, &before, &bytes, NULL);

    g_autofree char *text = g_strconcat(bytes && before[bytes - 1] != '\n' ? "\n" : "", key->line, NULL);
    g_auto(Fd) fd = open(key->file, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return fd >= 0 ? write_fully(fd, text, strlen(text), key->file, error)
                   : fail_errno(error, "cannot write %s", key->file);
}

void unknown_key_free(UnknownKey *key)
{
    g_free(key->fingerprint);
    g_free(key->type);
    g_free(key->line);
    g_free(key->file);
    g_free(key);
}
