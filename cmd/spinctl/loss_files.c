#include "cmd/spinctl/loss_files.h"

#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "syncset/run/metrics.h"

typedef struct {
    Losses *losses;
    off_t read_bytes;
    /* A rewind writes a new file, before a new attempt. */
    ino_t inode;
    int64_t attempt;
} LossFile;

static void loss_file_free(void *data)
{
    g_autofree LossFile *file = data;

    losses_free(file->losses);
}

LossFiles *loss_files_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, loss_file_free);
}

/* A line without its end is still being written. */
static void read_new_lines(LossFile *file, FILE *stream)
{
    g_autofree char *line = NULL;
    size_t room = 0;

    fseeko(stream, file->read_bytes, SEEK_SET);
    for (ssize_t bytes; (bytes = getline(&line, &room, stream)) > 0 && line[bytes - 1] == '\n';) {
        g_autoptr(json_t) record = json_loadb(line, bytes, 0, NULL);

        losses_add(file->losses, record);
        file->read_bytes += bytes;
    }
}

Losses *loss_files_read(LossFiles *files, const json_t *status)
{
    g_autofree char *path = metrics_path(json_get_string(status, "output_dir"));
    const char *name = json_get_string(status, "name");
    LossFile *file = g_hash_table_lookup(files, name);
    FILE *stream = fopen(path, "re");
    struct stat now = {0};

    if (stream)
        fstat(fileno(stream), &now);
    if (!file || file->inode != now.st_ino || file->read_bytes > now.st_size ||
        file->attempt != json_get_int(status, "attempt")) {
        file = g_new(LossFile, 1);
        *file = (LossFile){losses_new(name), 0, now.st_ino, json_get_int(status, "attempt")};
        g_hash_table_insert(files, g_strdup(name), file);
    }
    if (stream) {
        read_new_lines(file, stream);
        fclose(stream);
    }
    return file->losses;
}

static json_t *value_or_null(const Point *point)
{
    return point && !isnan(point->value) ? json_real(point->value) : json_null();
}

void loss_files_add_results(LossFiles *files, json_t *members)
{
    json_t *member;
    size_t i;

    json_array_foreach (members, i, member) {
        const Losses *losses = loss_files_read(files, member);

        if (last_point(losses->training))
            json_object_set_new(member, "loss", value_or_null(last_point(losses->training)));
        json_object_set_new(member, "eval_loss", value_or_null(last_point(losses_validation(losses))));
    }
}
