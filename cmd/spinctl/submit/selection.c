#include "cmd/spinctl/submit/selection.h"

#include <errno.h>
#include <fnmatch.h>
#include <glib/gstdio.h>
#include <stdlib.h>

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"
#include "syncset/base/ignore_rules.h"

#define WILDCARDS "*?["

enum {
    NAMED_LEFT_OUT = 3,
    /* What is left out may be huge, so only this many entries are measured of each thing, and of all together. */
    MEASURED_EACH = 5000,
    MEASURED_IN_ALL = 100000,
};

typedef struct {
    char *name;
    int64_t bytes;
    bool has_more;
} LeftOut;

typedef struct {
    Selection *selection;
    char *const *paths;
    SnapshotDraft *draft;
    const char *top;    /* This is the path that is being taken. */
    IgnoreRules *rules; /* It is NULL unless that is the project. */
    int64_t n_files, bytes, n_matches, n_measured;
    int64_t n_left_out;
    LeftOut largest[NAMED_LEFT_OUT + 1];
} Search;

/* The folders that the walk is in, by which it knows a loop of links. */
typedef struct Ancestor {
    const struct stat *status;
    const struct Ancestor *parent;
} Ancestor;

static bool has_entry(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);

    return g_access(path, F_OK) == 0;
}

/* What is left out. */

static void measure(Search *search, const char *path, int64_t until, LeftOut *thing)
{
    struct stat status;

    if (lstat(path, &status) != 0)
        return;
    thing->bytes += S_ISREG(status.st_mode) ? status.st_size : 0;

    g_autoptr(GDir) folder = S_ISDIR(status.st_mode) ? g_dir_open(path, 0, NULL) : NULL;
    for (const char *entry;
         folder && (entry = g_dir_read_name(folder)) && !(thing->has_more = search->n_measured >= until);) {
        g_autofree char *inner = g_build_filename(path, entry, NULL);

        search->n_measured++;
        measure(search, inner, until, thing);
    }
}

static void leave_out(Search *search, const char *path, const char *name)
{
    LeftOut thing = {g_filename_display_name(name)};
    int64_t at = MIN(search->n_left_out, NAMED_LEFT_OUT);

    measure(search, path, MIN(search->n_measured + MEASURED_EACH, search->selection->max_files ?: MEASURED_IN_ALL),
            &thing);
    for (; at > 0 && search->largest[at - 1].bytes < thing.bytes; at--)
        search->largest[at] = search->largest[at - 1];
    search->largest[at] = thing;
    g_clear_pointer(&search->largest[NAMED_LEFT_OUT].name, g_free);
    search->n_left_out++;
}

static char *describe_left_out(Search *search)
{
    GString *text = g_string_new(NULL);

    for (const LeftOut *thing = search->largest; thing->name; thing++) {
        g_autofree char *size = g_format_size(thing->bytes), *name = thing->name;

        g_string_append_printf(text, "%s%s (%s%s)", text->len ? ", " : "", name, thing->has_more ? "over " : "", size);
    }
    if (search->n_left_out > NAMED_LEFT_OUT)
        g_string_append_printf(text, " and %" G_GINT64_FORMAT " more", search->n_left_out - NAMED_LEFT_OUT);
    return g_string_free(text, search->n_left_out == 0);
}

/* A copy of an environment would run the system's Python, without its packages. */
static bool is_left_out(const Search *search, const char *path, const struct stat *own_status, bool leads_to_folder)
{
    static const char *const names[] = {".git", ".env", "__pycache__", NULL};

    return g_strv_contains(names, strrchr(path, '/') + 1) ||
           ignore_rules_match(search->rules, path, S_ISDIR(own_status->st_mode)) ||
           (leads_to_folder && (has_entry(path, "pyvenv.cfg") || has_entry(path, "conda-meta")));
}

static void add_rules(IgnoreRules *rules, const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL), *text = NULL;
    gsize bytes;

    if (g_file_test(path, G_FILE_TEST_IS_REGULAR) && g_file_get_contents(path, &text, &bytes, NULL))
        ignore_rules_add(rules, folder, text, bytes);
}

static void add_rules_of_folder(IgnoreRules *rules, const char *folder)
{
    add_rules(rules, folder, ".gitignore");
    add_rules(rules, folder, ".spinignore");
}

/* Adds what a repository says above `folder`. Returns false if it is in none, or in a part that is ignored. */
static bool add_inherited_rules(IgnoreRules *rules, const char *folder)
{
    g_autofree char *parent = g_path_get_dirname(folder);

    if (has_entry(folder, ".git")) {
        add_rules(rules, folder, ".git/info/exclude");
        return true;
    }
    if (g_str_equal(parent, folder) || !add_inherited_rules(rules, parent))
        return false;
    add_rules_of_folder(rules, parent);
    return !ignore_rules_match(rules, folder, true);
}

/* The walk. */

static bool is_among_results(const Search *search, const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);

    return !g_str_equal(path, search->top) &&
           (g_hash_table_contains(search->selection->skipped, path) || is_among_results(search, parent));
}

/* A node has only what is taken, so a link to anything else is followed. So is one that a named path leads through. */
static bool stays_a_link(const Search *search, const char *path, const char *target)
{
    g_autofree char *parent = g_path_get_dirname(path), *destination = g_canonicalize_filename(target, parent);
    g_autofree char *real_top = realpath(search->top, NULL), *real_destination = realpath(path, NULL);

    for (char *const *named = search->paths; *named; named++)
        if (path_is_within(*named, path))
            return false;
    return *target != '/' && path_is_within(destination, search->top) && !is_among_results(search, destination) &&
           real_top && real_destination && path_is_within(real_destination, real_top);
}

static bool is_ancestor(const struct stat *status, const Ancestor *ancestor)
{
    return ancestor && ((ancestor->status->st_ino == status->st_ino && ancestor->status->st_dev == status->st_dev) ||
                        is_ancestor(status, ancestor->parent));
}

static bool add_item(Search *search, const SnapshotItem *item, GError **error)
{
    Selection *selection = search->selection;

    snapshot_draft_add(search->draft, item);
    search->n_files++;
    search->bytes += item->bytes;
    selection->is_too_large = (selection->max_files && search->n_files > selection->max_files) ||
                              (selection->max_bytes && search->bytes > selection->max_bytes);
    return !selection->is_too_large || fail(error, SPIN_ERROR_INPUT, "there is too much to take");
}

static bool take(Search *search, const char *path, const char *name, const Ancestor *parent, GError **error);

static bool take_entries(Search *search, const char *path, const char *name, const Ancestor *self, GError **error)
{
    g_autoptr(GError) fault = NULL;
    g_autoptr(GDir) folder = g_dir_open(path, 0, &fault);

    if (!folder)
        return (self->parent && fault->code == G_FILE_ERROR_NOENT) ||
               fail(error, SPIN_ERROR_INPUT, "%s", fault->message);

    guint n_rules = search->rules ? ignore_rules_count(search->rules) : 0;
    if (search->rules)
        add_rules_of_folder(search->rules, path);
    for (const char *entry; (entry = g_dir_read_name(folder));) {
        g_autofree char *inner_path = g_build_filename(path, entry, NULL);
        g_autofree char *inner_name = g_build_filename(name, entry, NULL);
        bool is_private = !self->parent && g_str_equal(entry, PRIVATE_FOLDER);

        if (!is_private && !g_hash_table_contains(search->selection->skipped, inner_path) &&
            !take(search, inner_path, inner_name, self, error))
            return false;
    }
    if (search->rules)
        ignore_rules_truncate(search->rules, n_rules);
    return true;
}

static bool take(Search *search, const char *path, const char *name, const Ancestor *parent, GError **error)
{
    struct stat own, status;

    /* What vanishes during the walk is no file. */
    if ((parent ? lstat : stat)(path, &own) != 0)
        return (parent && errno == ENOENT) || fail_errno(error, "cannot read %s", path);
    status = own;

    g_autofree char *target = S_ISLNK(own.st_mode) ? g_file_read_link(path, NULL) : NULL;
    bool leads_nowhere = target && (stat(path, &status) != 0 || is_ancestor(&status, parent));

    if (parent && search->rules && is_left_out(search, path, &own, S_ISDIR(status.st_mode))) {
        leave_out(search, path, name);
        return true;
    }
    if (target && (leads_nowhere || stays_a_link(search, path, target)))
        return add_item(search, &(SnapshotItem){ENTRY_LINK, 0, name, target}, error);

    int mode = (int)status.st_mode & ACCESSPERMS;
    if (S_ISREG(status.st_mode))
        return add_item(search, &(SnapshotItem){ENTRY_FILE, mode, name, path, status.st_size}, error);
    if (!S_ISDIR(status.st_mode))
        return parent || fail(error, SPIN_ERROR_INPUT, "%s is neither a file nor a folder", path);
    return (!*name || add_item(search, &(SnapshotItem){ENTRY_FOLDER, mode, name}, error)) &&
           take_entries(search, path, name, &(Ancestor){&status, parent}, error);
}

/* What is in the project keeps its path from there, and anything else its path from the folder `base`. */
static bool take_named(Search *search, const char *path, const char *base, GError **error)
{
    const char *project = search->selection->project;
    const char *name = path + strlen(path_is_within(path, project) ? project : base);
    g_autoptr(IgnoreRules) rules = g_str_equal(path, project) ? ignore_rules_new() : NULL;

    if (rules && !add_inherited_rules(rules, project))
        ignore_rules_truncate(rules, 0);
    search->top = path;
    search->rules = rules;
    search->n_matches++;
    return take(search, path, name + (*name == '/'), NULL, error);
}

/* As in a shell, a wildcard passes over names that begin with a dot, and `**` is any number of real folders. */
static bool take_matches(Search *search, const char *path, char *const *parts, const char *base, GError **error)
{
    if (!*parts)
        return !g_file_test(path, G_FILE_TEST_EXISTS) || take_named(search, path, base, error);

    bool is_deep = g_str_equal(*parts, "**") && parts[1];
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);

    if (is_deep && !take_matches(search, path, parts + 1, base, error))
        return false;
    for (const char *entry; folder && (entry = g_dir_read_name(folder));) {
        g_autofree char *inner = fnmatch(*parts, entry, FNM_PERIOD) == 0 ? g_build_filename(path, entry, NULL) : NULL;

        if (inner && !g_hash_table_contains(search->selection->skipped, inner) &&
            !(is_deep && g_file_test(inner, G_FILE_TEST_IS_SYMLINK)) &&
            !take_matches(search, inner, parts + !is_deep, base, error))
            return false;
    }
    return true;
}

/* A name that exists is no pattern, whatever its characters. */
char *path_before_wildcards(const char *path)
{
    for (const char *at = strpbrk(path, WILDCARDS); at; at = strpbrk(strchrnul(at, '/'), WILDCARDS)) {
        g_autofree char *literal = g_strndup(path, strchrnul(at, '/') - path);

        if (!g_file_test(literal, G_FILE_TEST_EXISTS))
            return g_path_get_dirname(literal);
    }
    return g_strdup(path);
}

static bool take_path(Search *search, const char *path, GError **error)
{
    g_autofree char *fixed = path_before_wildcards(path), *parent = g_path_get_dirname(path);
    const char *pattern = path + strlen(fixed);
    g_auto(GStrv) parts = g_strsplit(pattern + (*pattern == '/'), "/", -1);

    if (!*pattern)
        return take_named(search, path, parent, error);
    search->n_matches = 0;
    return take_matches(search, fixed, parts, fixed, error) &&
           (search->n_matches || fail(error, SPIN_ERROR_INPUT, "nothing matches %s", path));
}

bool select_files(Selection *selection, char *const *paths, SnapshotDraft *draft, GError **error)
{
    Search search = {selection, paths, draft};

    while (*paths && take_path(&search, *paths, error))
        paths++;
    selection->left_out = describe_left_out(&search);
    return !*paths;
}
