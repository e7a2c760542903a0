#include "trainer/generate/generate.h"

#include "agent/host/inventory.h"
#include "cmd/spin-model/open_model.h"
#include "cmd/spin-model/verbs.h"
#include "syncset/base/units.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/generate/settings.h"
#include "trainer/model/config.h"

#define MOST_THREADS 1024

/* The options that override a key of generation_config.json. */
static const struct {
    const char *name, *key, *help, *argument;
    bool is_for_sampling;
} settings[] = {
    {"max-new-tokens", "max_new_tokens", "Stop after so many tokens [" G_STRINGIFY(DEFAULT_NEW_TOKENS) "]", "N"},
    {"temperature", "temperature", "Sample, with the logits divided by T [1]", "T", true},
    {"top-k", "top_k", "Sample among the K likeliest tokens; 0 for all [50]", "K", true},
    {"top-p", "top_p", "Sample among the likeliest tokens that add up to P [1]", "P", true},
    {"seed", "seed", "Sample, with this seed [" G_STRINGIFY(DEFAULT_SEED) "]", "N", true},
    {"repetition-penalty", "repetition_penalty", "Above 1, makes tokens less likely to come again [1]", "X"},
};

#define N_SETTINGS G_N_ELEMENTS(settings)

typedef struct {
    char *model, *base;
    char *prompt, *text_pair;
    json_t *settings;
    gboolean in_8bit;
    int threads;
    Format format;
} Arguments;

static void arguments_clear(Arguments *arguments)
{
    g_free(arguments->model);
    g_free(arguments->base);
    g_free(arguments->prompt);
    g_free(arguments->text_pair);
    json_decref(arguments->settings);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Arguments, arguments_clear)

/* Frees the values. */
static json_t *read_settings(char **values, bool greedy, bool sample)
{
    json_t *overrides = json_object();

    if (greedy && sample)
        die(EXIT_BAD_INPUT, "--greedy and --sample exclude each other");
    for (size_t i = 0; i < N_SETTINGS; i++) {
        g_autofree char *typed = values[i];
        double number;

        if (!typed)
            continue;

        json_t *value = parse_number(typed, &number) ? json_real(number) : NULL;
        const char *wanted = generation_setting_fault(settings[i].key, value);

        if (wanted)
            die(EXIT_BAD_INPUT, "--%s takes %s, not \"%s\"", settings[i].name, wanted, typed);
        if (greedy && settings[i].is_for_sampling)
            die(EXIT_BAD_INPUT, "--greedy and --%s exclude each other", settings[i].name);
        json_object_set_new(overrides, settings[i].key, value);
        sample |= settings[i].is_for_sampling;
    }
    if (greedy || sample)
        json_object_set_new(overrides, "do_sample", json_boolean(sample));
    return overrides;
}

static int read_threads(const char *typed)
{
    cpu_set_t allowed = allowed_cpus();
    int64_t threads = CLAMP(cgroup_allowance("/").millicpus / 1000, 1, CPU_COUNT(&allowed));

    if (typed && (!parse_count(typed, MOST_THREADS, &threads) || threads == 0))
        die(EXIT_BAD_INPUT, "--threads takes a whole number from 1 to %d, not \"%s\"", MOST_THREADS, typed);
    return (int)threads;
}

static void read_arguments(Arguments *a, const Verb *verb, char **argv)
{
    gboolean greedy = false, sample = false;
    g_autofree char *threads = NULL;
    char *values[N_SETTINGS] = {0};
    const GOptionEntry own[] = {
        {"prompt", 0, 0, G_OPTION_ARG_STRING, &a->prompt, "The text to continue, translate or label", "TEXT"},
        {"text-pair", 0, 0, G_OPTION_ARG_STRING, &a->text_pair, "The second text, for a classifier of pairs", "TEXT"},
        {"base", 0, 0, G_OPTION_ARG_FILENAME, &a->base, "Where an adapter's base model is now", "MODEL"},
        {"load-in-8bit", 0, 0, G_OPTION_ARG_NONE, &a->in_8bit, "Keep linear layers in 8 bits, to save memory"},
        {"threads", 0, 0, G_OPTION_ARG_STRING, &threads, "Threads to compute with [one for each core]", "N"},
        {"greedy", 0, 0, G_OPTION_ARG_NONE, &greedy, "Always take the likeliest token"},
        {"sample", 0, 0, G_OPTION_ARG_NONE, &sample, "Draw each token by its probability"},
    };
    GOptionEntry options[G_N_ELEMENTS(own) + N_SETTINGS + 1] = {0};

    memcpy(options, own, sizeof own);
    for (size_t i = 0; i < N_SETTINGS; i++)
        options[G_N_ELEMENTS(own) + i] = (GOptionEntry){
            settings[i].name, 0, 0, G_OPTION_ARG_STRING, &values[i], settings[i].help, settings[i].argument};

    g_auto(GStrv) words = parse_arguments(verb, argv, &(Syntax){options, 1, 1, FORMAT_JSON}, &a->format);

    if (!a->prompt)
        die_of_usage(verb, argv);
    a->settings = read_settings(values, greedy, sample);
    a->threads = read_threads(threads);
    a->model = g_strdup(words[0]);
}

/* A model may write anything, and a pipe gets just that. */
static void print_text(Text text)
{
    fwrite(text.begin, 1, text.end - text.begin, data_stdout());
    flush_output();
}

static void print_label(const json_t *answer)
{
    g_autoptr(GString) lines = g_string_new(json_get_string(answer, "label"));
    const char *label;
    json_t *probability;

    json_object_foreach (json_object_get(answer, "probabilities"), label, probability)
        g_string_append_printf(lines, "\n  %.4f  %s", json_number_value(probability), label);
    print_text(text_in(lines));
}

static void print_answer(const json_t *answer, Format format)
{
    g_autofree char *json = json_dumps(answer, JSON_INDENT(2) | JSON_AS_TYPED);
    const char *finish_reason = json_get_string(answer, "finish_reason");

    if (format == FORMAT_JSON)
        print_text(text_of_string(json));
    else if (!finish_reason)
        print_label(answer);
    print_text(text_of_string("\n"));
    if (format == FORMAT_TEXT && g_strcmp0(finish_reason, "model_limit") == 0)
        print_note("the text stops here because it is as long as this model can read");
}

static json_t *ask(const LoadedModel *loaded, Device *device, const Arguments *a, GError **error)
{
    TextRequest request = {a->prompt, a->settings, a->format == FORMAT_TEXT ? print_text : NULL, print_note};

    if (!loaded->tokenizer)
        die(EXIT_BAD_INPUT, "%s has no " TOKENIZER_FILE "; save one there with Transformers' save_pretrained()",
            loaded->folder.label);
    if (!model_kind(loaded->config)->is_classifier) {
        if (a->text_pair)
            die(EXIT_BAD_INPUT, "--text-pair is for a model that gives a label, and %s writes text",
                loaded->folder.label);
        return generate_text(loaded, device, &request, error);
    }
    if (json_object_size(a->settings) > 0)
        die(EXIT_BAD_INPUT, "%s gives a label, so the options that choose and count tokens do not apply",
            loaded->folder.label);
    return generate_label(loaded, device, a->prompt, a->text_pair, error);
}

static int run(const Verb *verb, char **argv)
{
    g_auto(Arguments) a = {0};

    read_arguments(&a, verb, argv);

    g_autoptr(GError) error = NULL;
    g_auto(OpenModel) model = open_model(a.model, a.base, a.in_8bit);
    g_autoptr(Device) device = cpu_device_open(a.threads, &error);
    g_autoptr(json_t) answer = device ? ask(model.loaded, device, &a, &error) : NULL;

    if (!answer)
        die_of_model(error);
    print_answer(answer, a.format);
    return EXIT_DONE;
}

const Verb model_verb_generate = {GENERATE_VERB, run,
                                  "spinctl generate runs/wikitext --prompt 'The river'\n"
                                  "spinctl generate runs/wikitext/checkpoint-500 --prompt The --temperature 0.7"};
