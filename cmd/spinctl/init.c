/* `spinctl init` writes a first spec from one of the starters. */
#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <stdlib.h>

#include "cmd/cli/cli.h"
#include "cmd/spinctl/starters.h"
#include "syncset/base/files.h"
#include "syncset/base/suggest.h"
#include "syncset/spec/spec.h"

typedef struct {
    char *model, *data, *host;
} Choices;

static void choices_clear(Choices *choices)
{
    g_free(choices->model);
    g_free(choices->data);
    g_free(choices->host);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Choices, choices_clear)

static char *list_starters(void)
{
    GString *list = g_string_new("The workloads are:");

    for (const Starter *starter = starters; starter->name; starter++)
        g_string_append_printf(list, "\n  %-15s %s", starter->name, starter->summary);
    return g_string_free(list, false);
}

static const Starter *find_starter(const char *name)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    for (const Starter *starter = starters; starter->name; starter++) {
        if (g_str_equal(starter->name, name))
            return starter;
        g_ptr_array_add(names, (char *)starter->name);
    }
    g_ptr_array_add(names, NULL);

    g_autofree char *hint = strchr(name, '.') ? g_strdup("; a file comes second, as in `spinctl init text job.yaml`")
                                              : suggestion(name, (const char *const *)names->pdata);
    g_autofree char *list = list_starters();
    die(EXIT_BAD_INPUT, "there is no workload \"%s\"%s\n%s", name, hint, list);
}

static void check_choices(const Starter *starter, const Choices *choices)
{
    const char *unused = choices->model && !starter->model                  ? "--model"
                         : choices->data && !starter->sample                ? "--data"
                         : choices->host && !strstr(starter->spec, "@SSH@") ? "--host"
                                                                            : NULL;

    if (unused)
        die(EXIT_BAD_INPUT, "the workload \"%s\" takes no %s", starter->name, unused);
    if (choices->data && !*choices->data)
        die(EXIT_BAD_INPUT, "--data is empty");
}

typedef struct {
    const char *key, *value;
} Blank;

static gboolean fill_blank(const GMatchInfo *match, GString *text, void *blanks)
{
    g_autofree char *key = g_match_info_fetch(match, 1);
    const Blank *blank = blanks;

    while (!g_str_equal(blank->key, key))
        blank++;
    g_string_append(text, blank->value);
    return false;
}

/* `blanks` has every key of the template. It makes one pass, so that a value is never taken for a blank. */
static char *fill(const char *template, Blank *blanks)
{
    g_autoptr(GRegex) blank = g_regex_new("@(\\w+)@", 0, 0, NULL);

    return g_regex_replace_eval(blank, template, -1, 0, 0, fill_blank, blanks, NULL);
}

static char *make_sample(const Sample *sample)
{
    GString *text = g_string_new(sample->header);

    for (const Phrase *subject = sample->subjects; subject->first; subject++)
        for (const Phrase *predicate = sample->predicates; predicate->first; predicate++) {
            Blank blanks[] = {
                {"1", subject->first}, {"2", subject->second}, {"3", predicate->first}, {"4", predicate->second}};
            g_autofree char *row = fill(sample->row, blanks);

            g_string_append(text, row);
        }
    return g_string_free(text, false);
}

/* Quoted, unless every reader of YAML takes it for this very text as it is. */
static char *as_yaml(const char *text)
{
    if (!text || g_regex_match_simple("\\A(?!(null|true|false|yes|no|on|off|y|n)\\z)[a-z/][a-z0-9_./-]*\\z", text,
                                      G_REGEX_CASELESS, 0))
        return g_strdup(text);

    g_autoptr(json_t) string = json_text(text);
    return json_to_line(string);
}

/* What was typed starts from the working folder, and a spec's paths from the spec's. */
static char *path_for_spec(const char *typed, const char *folder)
{
    g_autofree char *absolute = g_canonicalize_filename(typed, NULL), *prefix = g_build_filename(folder, "/", NULL);

    if (g_str_has_prefix(typed, "~/"))
        return as_yaml(typed);
    return as_yaml(g_str_has_prefix(absolute, prefix) && absolute[strlen(prefix)] != '~' ? absolute + strlen(prefix)
                                                                                         : absolute);
}

/* Each file gets its own job name, since a second spec of one name would be an edit of the first. */
static char *name_from(const char *stem, const Starter *starter)
{
    g_autofree char *base = g_path_get_basename(stem), *name = g_str_to_ascii(base, "C");

    g_strcanon(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._", '-');

    char *cut = g_strndup(name + strspn(name, "._-"), MAX_NAME_LENGTH);
    if (*cut)
        return cut;
    g_free(cut);
    return g_strdup_printf("%s-%08x", starter->name, g_str_hash(base));
}

static char *schema_line(const Starter *starter)
{
    g_autofree char *name = g_strdup_printf("schemas/%s.json", starter->schema), *link = sibling_program(name);
    g_autofree char *path = realpath(link, NULL), *uri = g_filename_to_uri(path ?: link, NULL, NULL);

    return g_strdup_printf("# yaml-language-server: $schema=%s\n", uri);
}

/* `data` is a path from the working folder, or NULL. */
static char *make_spec(const Starter *starter, const Choices *choices, const char *name, const char *data,
                       const char *folder)
{
    bool is_local = choices->model && g_file_test(choices->model, G_FILE_TEST_EXISTS);
    g_autofree char *model =
        is_local ? path_for_spec(choices->model, folder) : as_yaml(choices->model ?: starter->model);
    g_autofree char *rows = data ? path_for_spec(data, folder) : NULL, *quoted_name = as_yaml(name);
    g_autofree char *host = as_yaml(choices->host ?: "gpu1"), *schema = schema_line(starter);
    g_autofree char *ssh = g_strdup_printf("%sssh: {host: %s}", choices->host ? "" : "# ", host);
    g_autofree char *body =
        fill(starter->spec, (Blank[]){{"NAME", quoted_name}, {"MODEL", model}, {"DATA", rows}, {"SSH", ssh}});

    return g_strconcat(schema, body, NULL);
}

static bool write_new(const char *path, const char *text, GError **error)
{
    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

    if (fd < 0 && errno == EEXIST)
        return fail(error, SPIN_ERROR_INPUT, "%s exists, and is left as it is; name another FILE after the workload",
                    path);
    if (fd < 0)
        return fail(error, SPIN_ERROR_INPUT, "cannot write %s: %s", path, g_strerror(errno));
    if (write_fully(fd, text, strlen(text), path, error))
        return true;
    g_unlink(path);
    return false;
}

/* Writes both files or neither. */
static void write_files(const char *file, const char *spec, const char *sample_file, const Sample *sample)
{
    g_autofree char *rows = sample_file ? make_sample(sample) : NULL, *folder = g_path_get_dirname(file);
    g_autoptr(GError) error = NULL;

    if (!make_folder(folder, &error) || !write_new(file, spec, &error))
        die_of(error);
    if (sample_file && !write_new(sample_file, rows, &error)) {
        g_unlink(file);
        die_of(error);
    }
}

static void say_what_is_next(const Starter *starter, const char *file, const char *sample_file)
{
    g_autofree char *word =
        file[strspn(file, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._/-")] ? g_shell_quote(file) : g_strdup(file);

    if (sample_file)
        printf("Wrote %s, and made-up rows in %s to stand in for yours.\n", file, sample_file);
    else
        printf("Wrote %s.\n", file);
    if (starter->sample)
        printf("To see what it would take:  spinctl plan %s\n", word);
    printf("%-27s spinctl apply %s%s\n", g_str_equal(starter->schema, "node") ? "To add it:" : "To run it:", word,
           g_str_equal(starter->schema, "node") ? "" : " --wait");
}

static int run(const Verb *verb, char **argv)
{
    g_auto(Choices) choices = {0};
    gboolean list = false;
    GOptionEntry options[] = {
        {"list", 0, 0, G_OPTION_ARG_NONE, &list, "Only say what each workload is"},
        {"data", 0, 0, G_OPTION_ARG_FILENAME, &choices.data, "Your data, in place of a made-up sample", "FILE"},
        {"model", 0, 0, G_OPTION_ARG_STRING, &choices.model, "A folder, or an id on the Hub", "MODEL"},
        {"host", 0, 0, G_OPTION_ARG_STRING, &choices.host, "For a node: its SSH host", "HOST"},
        {0},
    };
    g_auto(GStrv) words = parse_arguments(verb, argv, &(Syntax){options, 0, 2}, NULL);
    g_autofree char *workloads = list_starters();

    if (list)
        return puts(workloads) < 0;

    const Starter *starter = find_starter(words[0] ?: "text");
    const char *typed = words[0] && words[1] ? words[1] : choices.host ?: starter->name;
    bool has_extension = g_str_has_suffix(typed, ".yaml") || g_str_has_suffix(typed, ".yml");
    g_autofree char *stem = g_strndup(typed, has_extension ? (size_t)(strrchr(typed, '.') - typed) : strlen(typed));
    g_autofree char *file = has_extension ? g_strdup(typed) : g_strconcat(typed, ".yaml", NULL);
    g_autofree char *name = name_from(stem, starter), *parent = g_path_get_dirname(file);
    g_autofree char *folder = g_canonicalize_filename(parent, NULL);
    g_autofree char *sample_file =
        starter->sample && !choices.data ? g_strconcat(stem, ".", starter->sample->extension, NULL) : NULL;

    check_choices(starter, &choices);
    if (!*stem || *stem == '-' || g_str_has_suffix(stem, "/") || g_str_has_suffix(stem, "."))
        die(EXIT_BAD_INPUT, "\"%s\" is not the name of a file, such as job.yaml", typed);

    g_autofree char *spec = make_spec(starter, &choices, name, choices.data ?: sample_file, folder);
    g_autoptr(Specs) specs = specs_new();
    g_autoptr(GError) error = NULL;
    if (!specs_add_yaml(specs, file, folder, spec, strlen(spec), &error))
        die(EXIT_BAD_INPUT, "nothing was written, since it would be refused: %s", error->message);
    write_files(file, spec, sample_file, starter->sample);
    say_what_is_next(starter, file, sample_file);
    if (!words[0])
        puts("For other workloads:        spinctl init --list");
    return EXIT_DONE;
}

const Verb verb_init = {
    "init", "[chat|text|finetune|lora|qlora|dpo|translation|classification|command|node] [FILE]",
    "Write a first spec, with comments and sample data", run,
    "spinctl init chat\nspinctl init classification reviews --data reviews.csv\nspinctl init node --host gpu1"};
