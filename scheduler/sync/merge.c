#include "scheduler/sync/merge.h"

#include "scheduler/sync/earlier_output.h"
#include "scheduler/sync/output_edits.h"
#include "scheduler/sync/output_staging.h"
#include "syncset/base/file_set.h"
#include "syncset/protocol/output_names.h"

/* One of the folders that a node's files go to. */
typedef struct {
    char *path, *real_path;
    char *parent; /* This is the last folder that was looked in. */
    bool is_parent_real;
} Root;

typedef struct {
    const OutputPlace *place;
    const MergeRequest *request;
    int n_nodes;
    GPtrArray *delivered; /* For each node, a Listing has what it has delivered. */
    GPtrArray *asides;    /* These are each node's folder in superseded/. */
    Listing *earlier, *inputs;
    ListingWriter *changed_inputs;
    bool has_changed_inputs;
    Root home, aside;
    char *lost_folder; /* A lower rank has a file under this name, so all that is in this node's folder goes aside. */
    GHashTable *output_in_work; /* The command has these names of the work folder in its output folder, too. */
    OutputStaging *staging;
    OutputEdits *edits;
} Merge;

/* All that bears on one name. */
typedef struct {
    const ListingEntry *entry; /* This is what the node has. */
    const ListingEntry *known; /* It last delivered this version, or began with it. It may be NULL. */
    const ListingEntry *lower; /* This is what the lowest rank has, if a lower one has the name. */
    bool is_contested;
    /* A rank that writes in output_dir may have moved or copied the file there, so it is not Spin's to delete. */
    bool is_ranks_own;
    const char *name; /* It is relative to output_dir. */
    FoundFile home, aside;
} Clash;

static char *delivered_listing(const OutputPlace *place, int node)
{
    return g_strconcat(place->records, "/", place->nodes[node], ".listing", NULL);
}

static bool is_shared(const MergeRequest *request)
{
    return request->shares || request->lower_shares || request->higher_shares;
}

/* What is behind a link is not in the folder. */
static void look(Root *root, const char *name, FoundFile *found)
{
    g_autofree char *path = g_build_filename(root->real_path ?: root->path, name, NULL),
                    *parent = g_path_get_dirname(path);

    if (g_strcmp0(parent, root->parent) != 0) {
        g_autofree char *real = realpath(parent, NULL);

        root->is_parent_real = g_strcmp0(real, parent) == 0;
        replace_text(&root->parent, g_steal_pointer(&parent));
    }
    if (root->is_parent_real && tree_describe(path, &found->entry, found->target))
        found->path = g_steal_pointer(&path);
}

/* Returns the first other node that has delivered what is in output_dir, or UNSET. */
static int other_owner(const Merge *merge, Clash *clash)
{
    for (int node = 0; node < merge->n_nodes; node++)
        if (node != merge->request->node &&
            found_file_is(&clash->home, listing_find(merge->delivered->pdata[node], clash->entry->name)))
            return node;
    return UNSET;
}

/* Some file systems, such as Lustre, keep only the whole seconds of the time that a file is given. */
static bool has_time_of(const FoundFile *found, const ListingEntry *version)
{
    return found->entry.modified_ns == version->modified_ns ||
           found->entry.modified_ns == version->modified_ns / 1000000000 * 1000000000;
}

/* A lower rank that writes in output_dir announces nothing, so whatever Spin did not put there is taken for its file.
 */
static bool is_outranked(const Merge *merge, Clash *clash)
{
    const ListingEntry *entry = clash->entry;

    if (merge->place->is_leftover || (merge->lost_folder && path_is_within(entry->name, merge->lost_folder)))
        return true;
    if (clash->lower)
        return entry->kind != ENTRY_FOLDER || clash->lower->kind != ENTRY_FOLDER;
    if (!merge->request->lower_shares || !clash->home.path || !path_is_within(entry->name, OUTPUT_TREE))
        return false;
    if (clash->home.entry.kind == ENTRY_FOLDER)
        return entry->kind != ENTRY_FOLDER && !found_file_is(&clash->home, clash->known);
    return !(found_file_is(&clash->home, clash->known) && has_time_of(&clash->home, clash->known)) &&
           other_owner(merge, clash) == UNSET;
}

/* Starts an edit of what has been found, and says where that goes if it has to make way. */
static OutputEdit edit_of(const Merge *merge, Clash *clash, FoundFile *found, OutputEditKind kind)
{
    bool is_home = found == &clash->home;
    OutputEdit edit = {kind,
                       clash->entry->mode,
                       clash->entry->modified_ns,
                       is_home ? merge->home.path : merge->aside.path,
                       clash->name,
                       .seen = output_edit_seen(&found->entry)};
    int owner = is_home ? other_owner(merge, clash) : UNSET;

    if (!found->path || kind == EDIT_APPEND || found_file_is(found, clash->entry))
        return edit;
    if (owner != UNSET)
        edit.rescue = merge->asides->pdata[owner];
    else if (!found_file_is(found, clash->known))
        edit.rescue = merge->place->replaced;
    return edit;
}

static void delete_known(Merge *merge, Clash *clash, FoundFile *found)
{
    if (found_file_is(found, clash->known))
        output_edits_add(merge->edits, edit_of(merge, clash, found, EDIT_DELETE));
}

/* What the user has allowed or denied others stays, unless the command has changed the mode too. */
static void plan_folder(Merge *merge, Clash *clash, FoundFile *found)
{
    OutputEdit edit = edit_of(merge, clash, found, EDIT_FOLDER);
    bool keeps_mode =
        clash->lower || !strchr(clash->entry->name, '/') || (clash->known && clash->known->mode == edit.mode);

    if (found->entry.kind == ENTRY_FOLDER && keeps_mode)
        edit.mode = (edit.mode & S_IRWXU) | (found->entry.mode & ~S_IRWXU);
    output_edits_add(merge->edits, edit);
}

static bool plan_file(Merge *merge, Clash *clash, FoundFile *found, GError **error)
{
    const ListingEntry *entry = clash->entry;
    bool is_home = found == &clash->home;
    /* Another name of the file, or another node that has delivered it, must not see it grow. */
    bool may_edit = !found->entry.inode && !entry->inode &&
                    (!is_home || found_file_is(found, entry) || other_owner(merge, clash) == UNSET);
    StagedFile staged;

    if (!output_staging_add(merge->staging, entry, found, is_home ? &clash->aside : &clash->home, may_edit, &staged,
                            error))
        return false;

    OutputEdit edit = edit_of(merge, clash, found, staged.is_whole ? EDIT_REPLACE : EDIT_APPEND);
    edit.staged = staged.name;
    edit.is_marked = is_home && is_shared(merge->request) && !(clash->is_ranks_own && found_file_is(found, entry));
    output_edits_add(merge->edits, edit);
    return true;
}

static bool plan(Merge *merge, Clash *clash, bool is_news, GError **error)
{
    const ListingEntry *entry = clash->entry;
    bool loses = is_outranked(merge, clash), is_leftover = merge->place->is_leftover;
    FoundFile *found = loses ? &clash->aside : &clash->home;

    if (entry->kind == ENTRY_DELETED) {
        /* It has moved the file from its working folder to the same place in output_dir. */
        if (path_is_within(entry->name, WORK_TREE) && g_hash_table_contains(merge->output_in_work, clash->name))
            return true;
        if (!loses && !clash->is_ranks_own &&
            (clash->home.entry.kind != ENTRY_FOLDER || other_owner(merge, clash) == UNSET))
            delete_known(merge, clash, &clash->home);
        delete_known(merge, clash, &clash->aside);
        return true;
    }
    if (entry->kind == ENTRY_FOLDER) {
        if (loses && !(merge->lost_folder && path_is_within(entry->name, merge->lost_folder)))
            replace_text(&merge->lost_folder, g_strdup(entry->name));
        plan_folder(merge, clash, found);
        return true;
    }

    bool is_same_as_winner = loses && !is_leftover && found_file_is(&clash->home, entry);
    if (!loses || is_same_as_winner)
        delete_known(merge, clash, &clash->aside);
    return is_same_as_winner || (!is_news && found_file_is(found, entry)) || plan_file(merge, clash, found, error);
}

static void note_changed_input(Merge *merge, const ListingEntry *entry)
{
    const ListingEntry *input = g_str_has_prefix(entry->name, WORK_TREE "/")
                                    ? listing_find(merge->inputs, entry->name + strlen(WORK_TREE "/"))
                                    : NULL;

    if (!input)
        return;
    listing_add(merge->changed_inputs,
                &(ListingEntry){entry->kind, input->name, entry->target, .checksum = input_version(input)});
    merge->has_changed_inputs = true;
}

static bool is_as_placed(const Merge *merge, const Clash *clash)
{
    int64_t mark = output_mark(&clash->home.entry);

    FOR_EACH (Listing, delivered, merge->delivered) {
        const ListingEntry *version = listing_find(delivered, clash->entry->name);

        if (version && version->changed_ns == mark)
            return true;
    }
    return clash->known && clash->known->changed_ns == mark;
}

static bool plan_entry(Merge *merge, const char *name, const ListingEntry *delivered, const ListingEntry *news,
                       GError **error)
{
    const MergeRequest *request = merge->request;
    ListingEntry entry = *(news ?: delivered);
    Clash clash = {&entry, .name = name};

    clash.known = delivered ?: listing_find(merge->earlier, entry.name);
    clash.is_contested = request->higher_shares && path_is_within(entry.name, OUTPUT_TREE);
    for (int node = merge->n_nodes; node-- > 0;) {
        const ListingEntry *theirs =
            node == request->node ? NULL : listing_find(merge->delivered->pdata[node], entry.name);

        clash.lower = theirs && node < request->node ? theirs : clash.lower;
        clash.is_contested |= theirs != NULL;
    }
    look(&merge->home, clash.name, &clash.home);
    clash.is_ranks_own = is_shared(request) && path_is_within(entry.name, WORK_TREE) && clash.home.path &&
                         clash.home.entry.kind != ENTRY_FOLDER && !is_as_placed(merge, &clash);
    if (merge->n_nodes > 1 || merge->place->is_leftover)
        look(&merge->aside, clash.name, &clash.aside);
    if (news)
        note_changed_input(merge, news);
    else
        entry.offset = OFFSET_IN_PLACE;

    bool is_settled = !news && !clash.is_contested && !clash.aside.path &&
                      (clash.home.path ? entry.kind != ENTRY_FOLDER : !request->refills);
    bool is_planned = is_settled || plan(merge, &clash, news, error);
    g_free(clash.home.path);
    g_free(clash.aside.path);
    return is_planned;
}

/* With the last changes, it also looks again at what the node has delivered before. */
static bool merge_entry(const ListingEntry *delivered, const ListingEntry *news, void *data, GError **error)
{
    Merge *merge = data;
    const ListingEntry *entry = news ?: delivered;
    g_autofree char *name = output_home_name(entry->name, merge->place->work_name);

    if (entry->kind != ENTRY_DELETED && path_is_within(entry->name, OUTPUT_TREE) &&
        path_is_within(name, merge->place->work_name ?: WORK_TREE))
        g_hash_table_add(merge->output_in_work, g_strdup(name));
    return (!news && !merge->request->is_last) || !*name || plan_entry(merge, name, delivered, news, error);
}

/* The records. */

static bool record_changed_inputs(const Merge *merge, const char *changes, GError **error)
{
    g_autofree char *path = changed_inputs_listing(merge->place), *folder = g_path_get_dirname(path);

    return !merge->has_changed_inputs ||
           (listing_finish(merge->changed_inputs, NULL, error) && listing_update(path, changes, true, error) &&
            sync_path(path, error) && sync_path(folder, error));
}

static bool add_marks(const Merge *merge, const char *from, const char *to, GError **error)
{
    g_autoptr(Listing) listing = listing_open(from);
    g_autoptr(ListingWriter) writer = listing_create(to);

    FOR_ENTRIES (delivered, listing) {
        g_autofree char *name = output_home_name(delivered->name, merge->place->work_name);
        ListingEntry entry = *delivered;

        entry.changed_ns = output_edits_mark(merge->edits, name);
        listing_add(writer, &entry);
    }
    return listing_check(listing, error) && listing_finish(writer, NULL, error);
}

/* If a rank writes in output_dir, each file's `changed_ns` on record is the mark that Spin left it with, or 0. */
static bool record_delivery(const Merge *merge, const char *listing, GError **error)
{
    g_autofree char *path = delivered_listing(merge->place, merge->request->node);
    g_autofree char *marked = is_shared(merge->request) ? g_strconcat(listing, "-marked", NULL) : NULL;

    return (!marked || add_marks(merge, listing, marked, error)) &&
           listing_update(path, marked ?: listing, false, error) && sync_path(path, error);
}

static void open_merge(Merge *merge)
{
    const OutputPlace *place = merge->place;
    g_autofree char *earlier = earlier_output_listing(place);

    merge->n_nodes = (int)g_strv_length(place->nodes);
    merge->delivered = g_ptr_array_new_with_free_func((GDestroyNotify)listing_free);
    merge->asides = g_ptr_array_new_with_free_func(g_free);
    for (int node = 0; node < merge->n_nodes; node++) {
        g_autofree char *path = delivered_listing(place, node);

        g_ptr_array_add(merge->delivered, listing_open_optional(path));
        g_ptr_array_add(merge->asides,
                        g_build_filename(place->aside, merge->n_nodes > 1 ? place->nodes[node] : NULL, NULL));
    }
    merge->output_in_work = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    merge->earlier = listing_open_optional(earlier);
    merge->inputs = listing_open(place->is_leftover ? NULL : place->inputs);
    merge->home = (Root){place->output_dir, realpath(place->output_dir, NULL)};
    merge->aside = (Root){merge->asides->pdata[merge->request->node]};
    merge->aside.real_path = realpath(merge->aside.path, NULL);
}

static void close_merge(Merge *merge)
{
    g_ptr_array_unref(merge->delivered);
    g_ptr_array_unref(merge->asides);
    g_hash_table_unref(merge->output_in_work);
    listing_free(merge->earlier);
    listing_free(merge->inputs);
    g_free(merge->home.real_path);
    g_free(merge->home.parent);
    g_free(merge->aside.real_path);
    g_free(merge->aside.parent);
    g_free(merge->lost_folder);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Merge, close_merge)

bool merge_delta(const OutputPlace *place, const MergeRequest *request, const json_t *files, const char *staged,
                 json_t **wanted, GError **error)
{
    g_autoptr(OutputStaging) staging = output_staging_open(staged, files, error);

    if (!staging)
        return false;

    g_autofree char *changed_path = g_build_filename(staged, PRIVATE_FOLDER "-inputs", NULL);
    g_autoptr(Listing) listing = listing_open(output_staging_listing(staging));
    g_autoptr(ListingWriter) changed_inputs = listing_create(changed_path);
    g_autoptr(OutputEdits) edits = output_edits_new(staged, place->aside, place->replaced);
    g_auto(Merge) merge = {place, request, .changed_inputs = changed_inputs, .staging = staging, .edits = edits};

    open_merge(&merge);
    if (!listing_join(merge.delivered->pdata[request->node], listing, merge_entry, &merge, error) ||
        !output_staging_finish(staging, wanted, error))
        return false;
    return *wanted || (record_changed_inputs(&merge, changed_path, error) && output_edits_make(edits, error) &&
                       record_delivery(&merge, output_staging_listing(staging), error));
}
