#include "scheduler/sync/journal.h"

#include <stdio.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

GArray *journal_read(const char *path, int64_t *offset, bool *has_more, GError **error)
{
    GArray *entries = g_array_new(false, false, sizeof(JournalEntry));
    g_autoptr(FILE) file = fopen(path, "re");
    g_autofree char *line = NULL;
    size_t room = 0;
    int64_t end = *offset + JOURNAL_PIECE_BYTES;

    *has_more = false;
    g_array_set_clear_func(entries, (GDestroyNotify)journal_entry_clear);
    if (!file || fseeko(file, *offset, SEEK_SET) != 0) {
        if (errno != ENOENT)
            fail_errno(error, "cannot read %s", path);
        return entries;
    }
    for (ssize_t bytes;
         !(*has_more = *offset >= end) && (bytes = getline(&line, &room, file)) > 0 && line[bytes - 1] == '\n';
         *offset += bytes) {
        g_autoptr(json_t) json = json_loadb(line, bytes, 0, NULL);
        g_autoptr(GError) fault = NULL;
        JournalEntry entry;

        if (journal_entry_decode(json, &entry, &fault)) {
            g_array_append_val(entries, entry);
            continue;
        }
        journal_entry_clear(&entry);
        if (error && !*error)
            fail(error, SPIN_ERROR_DAMAGED, "%s is damaged at byte %" G_GINT64_FORMAT ": %s", path, *offset,
                 json ? fault->message : "a line is not JSON");
    }
    return entries;
}
