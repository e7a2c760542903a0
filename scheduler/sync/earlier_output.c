#include "scheduler/sync/earlier_output.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "scheduler/sync/output_edits.h"
#include "syncset/base/file_set.h"
#include "syncset/protocol/output_names.h"

enum {
    /* A launch names so many large files at most. The rest travel among the contents. */
    MOST_LARGE_FILES = 4000
};

typedef struct {
    const OutputPlace *place;
    json_t *files;
    ListingWriter *writer;
    Listing *inputs, *changed_inputs;
    Fd contents; /* It is -1 if every node reads output_dir itself. */
} Gathering;

char *earlier_output_listing(const OutputPlace *place)
{
    return g_build_filename(place->records, "earlier.listing", NULL);
}

char *changed_inputs_listing(const OutputPlace *place)
{
    return g_strconcat(place->output_dir, "/" PRIVATE_FOLDER "/", place->work_name ?: WORK_TREE, ".inputs", NULL);
}

Checksum input_version(const ListingEntry *input)
{
    return output_key(&(ListingEntry){.name = input->target ?: "", .checksum = input->checksum});
}

static bool add_entry(Gathering *gathering, const char *path, ListingEntry *entry, GError **error)
{
    g_autofree char *name = output_home_name(entry->name, gathering->place->work_name);

    entry->changed_ns = output_mark(entry);
    if (entry->kind == ENTRY_FILE) {
        g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        g_autoptr(Hasher) hasher = hasher_new();
        bool is_alone =
            gathering->contents < 0 || (entry->bytes >= LARGE_OUTPUT_BYTES && g_utf8_validate(name, -1, NULL) &&
                                        json_object_size(gathering->files) < MOST_LARGE_FILES);

        if (fd < 0)
            return errno == ENOENT || fail_errno(error, "cannot read %s", path);
        entry->offset = is_alone ? OFFSET_IN_PLACE : lseek(gathering->contents, 0, SEEK_CUR);
        if (!tree_copy_range(fd, 0, entry->bytes, hasher, is_alone ? -1 : gathering->contents, path, error))
            return false;

        Blob blob = hasher_result(hasher);
        entry->checksum = blob.checksum;
        entry->bytes = blob.bytes;
        if (is_alone && gathering->contents >= 0)
            json_object_set_new(gathering->files, name, blob_to_json(&blob));
    }
    listing_add(gathering->writer, entry);
    return true;
}

static bool still_counts(Gathering *gathering, const ListingEntry *change)
{
    const ListingEntry *input = change ? listing_find(gathering->inputs, change->name) : NULL;

    return input && g_str_equal(input_version(input).hex, change->checksum.hex);
}

/* With a NULL name it goes on to the end. */
static void add_deleted_inputs_before(Gathering *gathering, const char *name)
{
    FOR_ENTRIES (change, gathering->changed_inputs) {
        g_autofree char *listed = g_build_filename(WORK_TREE, change->name, NULL);

        if (name && listing_compare(change->name, name) >= 0)
            return;
        if (change->kind == ENTRY_DELETED && still_counts(gathering, change))
            listing_add(gathering->writer, &(ListingEntry){ENTRY_DELETED, listed});
    }
}

static TreeStep add_work(const char *path, ListingEntry *entry, void *data, GError **error)
{
    Gathering *gathering = data;
    const OutputPlace *place = gathering->place;
    const char *name = entry->name + strlen(WORK_TREE "/");

    add_deleted_inputs_before(gathering, name);

    const ListingEntry *input = listing_find(gathering->inputs, name),
                       *change = listing_find(gathering->changed_inputs, name);
    bool wins = !input || still_counts(gathering, change);
    Blob blob = {0};

    if (change)
        listing_next(gathering->changed_inputs);
    if (!wins && entry->kind == ENTRY_FOLDER && input->kind == ENTRY_FOLDER)
        entry->mode = input->mode;
    if (wins || (entry->kind == ENTRY_FOLDER && input->kind == ENTRY_FOLDER))
        return add_entry(gathering, path, entry, error) ? TREE_ENTER : TREE_FAILED;
    if (entry->kind == ENTRY_FILE && !blob_of_file(path, &blob, error))
        return TREE_FAILED;
    entry->checksum = blob.checksum;
    if (listing_same_content(entry, input))
        return TREE_ENTER;

    g_autofree char *home_name = output_home_name(entry->name, place->work_name);
    return output_move_aside(place->output_dir, home_name, place->aside, place->replaced, error) ? TREE_SKIP
                                                                                                 : TREE_FAILED;
}

static TreeStep add_output(const char *path, ListingEntry *entry, void *data, GError **error)
{
    Gathering *gathering = data;
    const char *name = entry->name + strlen(OUTPUT_TREE "/");

    if (g_str_equal(name, PRIVATE_FOLDER) || g_str_has_prefix(name, ASIDE_PREFIX))
        return TREE_SKIP;
    /* These are listed twice, and the two copies must not become one file. */
    if (path_is_within(name, gathering->place->work_name ?: WORK_TREE))
        entry->inode = -entry->inode;
    return add_entry(gathering, path, entry, error) ? TREE_ENTER : TREE_FAILED;
}

static bool list_work(Gathering gathering, const char *work, const char *path, GError **error)
{
    g_autofree char *changed_path = changed_inputs_listing(gathering.place);
    g_autoptr(Listing) inputs = listing_open(gathering.place->inputs), changed = listing_open_optional(changed_path);
    g_autoptr(ListingWriter) writer = listing_create(path);

    gathering = (Gathering){gathering.place, gathering.files, writer, inputs, changed, gathering.contents};
    if (!listing_check(inputs, error) || !tree_walk(work, WORK_TREE, add_work, &gathering, error))
        return false;
    add_deleted_inputs_before(&gathering, NULL);
    return listing_check(inputs, error) && listing_finish(writer, NULL, error);
}

static bool list_output(Gathering gathering, const char *path, GError **error)
{
    g_autoptr(ListingWriter) writer = listing_create(path);

    gathering.writer = writer;
    return tree_walk(gathering.place->output_dir, OUTPUT_TREE, add_output, &gathering, error) &&
           listing_finish(writer, NULL, error);
}

static bool offer(const Gathering *gathering, const char *path, GError **error)
{
    Blob blob;

    return blob_of_file(path, &blob, error) &&
           json_object_set_new(gathering->files, path + strlen(gathering->place->output_dir) + 1,
                               blob_to_json(&blob)) == 0;
}

static bool holds_output(const char *output_dir)
{
    g_autoptr(GDir) folder = g_dir_open(output_dir, 0, NULL);

    for (const char *name; folder && (name = g_dir_read_name(folder));)
        if (!g_str_equal(name, PRIVATE_FOLDER))
            return true;
    return false;
}

json_t *earlier_output_prepare(const OutputPlace *place, const char *staging, bool has_work, bool is_remote,
                               GError **error)
{
    g_autofree char *work = g_build_filename(place->output_dir, place->work_name ?: WORK_TREE, NULL);
    g_autoptr(json_t) files = json_object();

    has_work = has_work && g_file_test(work, G_FILE_TEST_IS_DIR);
    if (!has_work && !(is_remote && holds_output(place->output_dir)))
        return g_steal_pointer(&files);

    g_autofree char *folder = g_build_filename(staging, EARLIER_OUTPUT, NULL), *kept = earlier_output_listing(place);
    g_autofree char *listing = g_build_filename(folder, OUTPUT_LISTING, NULL);
    g_autofree char *contents_path = g_build_filename(folder, OUTPUT_CONTENTS, NULL);
    if (!remove_tree(folder, error) || !remove_tree(kept, error) || !make_private_folder(folder, error) ||
        !make_folder(place->records, error))
        return NULL;

    g_auto(Fd) contents = is_remote ? open(contents_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    Gathering gathering = {place, files, .contents = contents};
    if (is_remote && contents < 0)
        return fail_errno(error, "cannot write %s", contents_path), NULL;
    /* The working folder goes first, since it may move files aside. Both listings then get what the other has. */
    if ((has_work && !list_work(gathering, work, kept, error)) ||
        (is_remote && !(list_output(gathering, listing, error) && listing_update(kept, listing, true, error) &&
                        offer(&gathering, contents_path, error))))
        return NULL;
    return listing_update(listing, kept, true, error) && offer(&gathering, listing, error) ? g_steal_pointer(&files)
                                                                                           : NULL;
}
