/* Fetches the key of a host that is not yet known, and records it once the user accepts it. */
#pragma once

#include "syncset/spec/spec.h"

/* A host's key that the user has yet to accept. */
typedef struct {
    char *fingerprint; /* "SHA256:..." */
    char *type;
    char *line, *file; /* Accepting it adds this line to this file. */
} UnknownKey;

/* Sets `key` to NULL if some key is on record for the host already. `spare_known_hosts` is as in ssh.h. */
bool ssh_find_unknown_key(const SshSpec *spec, const char *spare_known_hosts, UnknownKey **key, GError **error);
bool ssh_accept_key(const UnknownKey *key, GError **error);
void unknown_key_free(UnknownKey *key);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UnknownKey, unknown_key_free)
