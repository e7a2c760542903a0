#include "cmd/cli/completion.h"

#include "syncset/protocol/phase.h"

static NameOfferer offer_names;

void complete_names_with(NameOfferer offerer)
{
    offer_names = offerer;
}

int offer_verbs(const Verb *const *verbs)
{
    for (; *verbs; verbs++)
        if ((*verbs)->name)
            printf("%s\t%s\n", (*verbs)->name, (*verbs)->summary);
    return EXIT_DONE;
}

/* `placeholder` is what the help calls the value. */
static void offer_values(const char *placeholder)
{
    g_autofree char *bare = g_strstrip(g_strdelimit(g_strdup(placeholder), "[].,", ' '));

    if (strchr(bare, '|'))
        puts(g_strdelimit(bare, "|", '\n'));
    else if (g_strv_contains((const char *[]){"FILE", "FOLDER", "PATH", "MODEL", "CHECKPOINT", NULL}, bare))
        puts(":files");
    else if (offer_names && (g_str_equal(bare, "NAME") || g_str_equal(bare, "NODE")))
        offer_names(g_str_equal(bare, "NODE"));
    else if (g_str_equal(bare, "PHASE"))
        for (int phase = 0; phase < N_PHASES; phase++)
            puts(phase_names[phase]);
}

static const GOptionEntry *option_awaiting_value(const GOptionEntry *options, const char *word)
{
    for (; options->long_name; options++) {
        bool is_long = g_str_has_prefix(word, "--") && g_str_equal(word + 2, options->long_name);
        bool is_short = options->short_name && g_str_equal(word, ((char[]){'-', options->short_name, '\0'}));

        if ((is_long || is_short) && options->arg != G_OPTION_ARG_NONE)
            return options;
    }
    return NULL;
}

void offer_words(const Verb *verb, const Syntax *syntax, const GOptionEntry *options, char *const *words)
{
    g_auto(GStrv) placeholders = g_strsplit(verb->arguments, " ", -1);
    const GOptionEntry *awaiting = NULL;
    bool options_have_ended = false;
    int arguments = 0;

    for (; words[0] && words[1]; words++) {
        bool is_option = !awaiting && !options_have_ended && words[0][0] == '-' && words[0][1];

        arguments += !awaiting && !is_option;
        options_have_ended |= (is_option && g_str_equal(*words, "--")) || (syntax->ends_in_command && arguments);
        awaiting = is_option ? option_awaiting_value(options, *words) : NULL;
    }
    if (awaiting) {
        offer_values(awaiting->arg_description ?: "");
    } else if (!options_have_ended && ((*words && **words == '-') || arguments >= syntax->most)) {
        for (; options->long_name; options++)
            printf("--%s\t%s\n", options->long_name, options->description);
    } else if (syntax->ends_in_command) {
        puts(arguments ? ":files" : ":command");
    } else if (arguments < syntax->most && *placeholders) {
        offer_values(placeholders[MIN(arguments, (int)g_strv_length(placeholders) - 1)]);
    }
}
