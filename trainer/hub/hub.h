/*
 * Repositories on the Hugging Face Hub, through the cache that huggingface_hub keeps. A repository is held at one
 * commit, and a file enters the cache only whole, with the checksum that the commit lists.
 */
#pragma once

#include "syncset/base/json.h"
#include "trainer/hub/settings.h"

typedef enum {
    HUB_MODEL,
    HUB_DATASET,
} HubKind;

typedef struct Hub Hub;
typedef struct HubRepo HubRepo;

/* Takes `settings`; without them, the environment is read when a repository is first opened. Borrows `notes`. */
Hub *hub_new(HubSettings *settings, GPtrArray *notes);
void hub_free(Hub *hub);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Hub, hub_free)

/* `revision` is a branch, a tag or a commit; NULL for main. The hub owns the result, and gives the same one again. */
HubRepo *hub_open(Hub *hub, HubKind kind, const char *id, const char *revision, GError **error);
/*
 * Points the cache's branches and tags at the commits used, which is left until now so that a download that fails
 * does not hide an older, whole copy. Returns those commits by repository, or NULL if there are none.
 */
json_t *hub_finish(Hub *hub);

/* Returns the name that messages use for it. */
const char *hub_repo_label(const HubRepo *repo);
/* The folder where its fetched files are. */
const char *hub_repo_snapshot(const HubRepo *repo);
bool hub_repo_has(const HubRepo *repo, const char *name);
/* The names of all its files, sorted and borrowed. Fails if only those in the cache are known. */
GPtrArray *hub_repo_files(const HubRepo *repo, GError **error);
/* The file's path in the snapshot, after downloading it if need be. */
char *hub_repo_fetch(HubRepo *repo, const char *name, GError **error);
