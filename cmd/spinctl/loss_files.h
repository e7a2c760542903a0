/* Jobs' losses as their metrics files grow. Each line is read once, however often they are asked for. */
#pragma once

#include "cmd/cli/view/losses.h"

/* By job, since commands may share an output_dir. */
typedef GHashTable LossFiles;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LossFiles, g_hash_table_unref)

LossFiles *loss_files_new(void);
/* Of the job with this status, up to now; valid until the next call for it. A file that cannot be read has none. */
Losses *loss_files_read(LossFiles *files, const json_t *status);
/*
 * Gives each of a sweep's statuses its last logged "loss" and "eval_loss". Those are means, which compare better than
 * the last step's.
 */
void loss_files_add_results(LossFiles *files, json_t *members);
