/* The patterns of .gitignore files, with the meaning that git gives them. */
#pragma once

#include "syncset/base/common.h"

typedef struct IgnoreRules IgnoreRules;

IgnoreRules *ignore_rules_new(void);
void ignore_rules_free(IgnoreRules *rules);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IgnoreRules, ignore_rules_free)

/*
 * Adds the lines of a file in the absolute path `folder`; they override those added before. Any bytes are valid. A walk
 * adds a folder's files when it enters, and truncates the rules to their earlier count when it leaves.
 */
void ignore_rules_add(IgnoreRules *rules, const char *folder, const char *text, size_t bytes);
guint ignore_rules_count(const IgnoreRules *rules);
void ignore_rules_truncate(IgnoreRules *rules, guint count);

/* `path` must be under the folder of every rule. Its parents are not tested, since a walk has done that. */
bool ignore_rules_match(const IgnoreRules *rules, const char *path, bool is_folder);
