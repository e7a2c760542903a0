#include "cmd/spin-model/inference_options.h"

#include "agent/host/inventory.h"
#include "syncset/base/units.h"
#include "trainer/export/tokenizer_folder.h"
#include "trainer/model/config.h"

#define MOST_THREADS 1024

/* The options that override a key of generation_config.json. The help of the first is the verb's. */
static const struct {
    const char *name, *key, *help, *argument;
    bool is_for_sampling;
} settings[] = {
    {"max-new-tokens", "max_new_tokens", NULL, "N"},
    {"temperature", "temperature", "Sample, with the logits divided by T [1]", "T", true},
    {"top-k", "top_k", "Sample among the K likeliest tokens; 0 for all [50]", "K", true},
    {"top-p", "top_p", "Sample among the likeliest tokens that add up to P [1]", "P", true},
    {"seed", "seed", "Sample, with this seed [" G_STRINGIFY(DEFAULT_SEED) "]", "N", true},
    {"repetition-penalty", "repetition_penalty", "Above 1, makes tokens less likely to come again [1]", "X"},
};

#define N_SETTINGS G_N_ELEMENTS(settings)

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

int read_count_option(const char *name, const char *typed, int most)
{
    int64_t count = 0;

    if (typed && (!parse_count(typed, most, &count) || count == 0))
        die(EXIT_BAD_INPUT, "--%s takes a whole number from 1 to %d, not \"%s\"", name, most, typed);
    return (int)count;
}

static int usable_cores(void)
{
    cpu_set_t allowed = allowed_cpus();

    return (int)CLAMP(cgroup_allowance("/").millicpus / 1000, 1, CPU_COUNT(&allowed));
}

/* The first of the three is the default. */
static int read_choice(const char *name, const char *typed, const char *const choices[3])
{
    for (int i = 0; i < 3; i++)
        if (!typed || g_ascii_strcasecmp(typed, choices[i]) == 0)
            return i;
    die(EXIT_BAD_INPUT, "--%s takes %s, %s or %s, not \"%s\"", name, choices[0], choices[1], choices[2], typed);
}

void parse_inference_options(InferenceOptions *o, const Verb *verb, char **argv, const GOptionEntry *own, int words)
{
    gboolean greedy = false, sample = false, in_8bit = false, in_4bit = false, unquantized = false;
    g_autofree char *threads = NULL, *device = NULL, *dtype = NULL;
    g_autofree char *length_help = g_strdup_printf("Stop an answer after so many tokens [%d]", o->default_new_tokens);
    char *values[N_SETTINGS] = {0};
    const GOptionEntry shared[] = {
        {"greedy", 0, 0, G_OPTION_ARG_NONE, &greedy, "Always take the likeliest token"},
        {"sample", 0, 0, G_OPTION_ARG_NONE, &sample, "Draw each token by its probability"},
        {"base", 0, 0, G_OPTION_ARG_FILENAME, &o->base, "Where an adapter's base model is now", "MODEL"},
        {"device", 0, 0, G_OPTION_ARG_STRING, &device, "auto, cpu or cuda [auto: a GPU if one is free]", "DEVICE"},
        {"dtype", 0, 0, G_OPTION_ARG_STRING, &dtype, "Compute in fp32, bf16 or fp16 [fp32]", "TYPE"},
        {"load-in-8bit", 0, 0, G_OPTION_ARG_NONE, &in_8bit, "Keep linear layers in 8 bits, to save memory"},
        {"load-in-4bit", 0, 0, G_OPTION_ARG_NONE, &in_4bit, "Keep them in 4 bits [if the adapter was trained so]"},
        {"unquantized", 0, 0, G_OPTION_ARG_NONE, &unquantized, "Keep them as they are stored, even then"},
        {"threads", 0, 0, G_OPTION_ARG_STRING, &threads, "Threads to compute with [one for each core]", "N"},
        {"chat-template", 0, 0, G_OPTION_ARG_FILENAME, &o->chat_template, "Take the template from this file or model",
         "FROM"},
    };
    g_autoptr(GArray) entries = g_array_new(true, false, sizeof(GOptionEntry));

    for (; own->long_name; own++)
        g_array_append_vals(entries, own, 1);
    for (size_t i = 0; i < N_SETTINGS; i++)
        g_array_append_vals(entries,
                            (&(GOptionEntry){settings[i].name, 0, 0, G_OPTION_ARG_STRING, &values[i],
                                             settings[i].help ?: length_help, settings[i].argument}),
                            1);
    g_array_append_vals(entries, shared, G_N_ELEMENTS(shared) - !o->takes_chat_template);
    o->words =
        parse_arguments(verb, argv, &(Syntax){(GOptionEntry *)entries->data, words, words, FORMAT_JSON}, &o->format);
    if (in_8bit + in_4bit + unquantized > 1)
        die(EXIT_BAD_INPUT, "--load-in-8bit, --load-in-4bit and --unquantized exclude each other");
    o->weights = in_8bit       ? WEIGHTS_IN_8BIT
                 : in_4bit     ? WEIGHTS_IN_4BIT
                 : unquantized ? WEIGHTS_UNQUANTIZED
                               : WEIGHTS_AS_TRAINED;
    o->settings = read_settings(values, greedy, sample);
    o->threads = read_count_option("threads", threads, MOST_THREADS) ?: usable_cores();
    o->device = read_choice("device", device, (const char *[]){"auto", "cpu", "cuda"});
    o->compute_type =
        read_choice("dtype", dtype, (const char *[]){type_name(TYPE_F32), type_name(TYPE_BF16), type_name(TYPE_F16)});
}

void inference_options_clear(InferenceOptions *options)
{
    g_strfreev(options->words);
    g_free(options->base);
    g_free(options->chat_template);
    json_decref(options->settings);
}

RunningModel start_model(const InferenceOptions *o, int batch_size)
{
    RunningModel running = {open_model(o->words[0], o->base, o->weights)};
    const LoadedModel *loaded = running.model.loaded;
    g_autoptr(GError) error = NULL;

    if (!loaded->tokenizer)
        die(EXIT_BAD_INPUT, "%s has no " TOKENIZER_FILE "; save one there with Transformers' save_pretrained()",
            loaded->folder.label);
    if (model_kind(loaded->config)->is_classifier && json_object_size(o->settings) > 0)
        die(EXIT_BAD_INPUT, "%s gives a label, so the options that choose and count tokens do not apply",
            loaded->folder.label);
    if (o->chat_template) {
        g_autofree char *from = g_file_test(o->chat_template, G_FILE_TEST_EXISTS)
                                    ? g_canonicalize_filename(o->chat_template, NULL)
                                    : g_strdup(o->chat_template);

        if (!tokenizer_borrow_chat_template(loaded->tokenizer, running.model.hub, from, &error))
            die_of_model(error);
    }
    running.device = open_device(o->device, o->threads, responder_least_bytes(loaded, o->compute_type));
    if (o->compute_type == TYPE_BF16 && running.device->lacks_bf16)
        die(EXIT_BAD_INPUT, "this GPU (%s) has no bf16; use --dtype fp16", running.device->name);
    running.responder = responder_new((ResponderSetup){loaded, running.device, o->compute_type, batch_size, o->settings,
                                                       o->default_new_tokens, print_note},
                                      &error);
    if (!running.responder)
        die_of_model(error);
    return running;
}

void running_model_clear(RunningModel *running)
{
    responder_free(running->responder);
    device_close(running->device);
    open_model_clear(&running->model);
}

void print_model_text(Text text)
{
    fwrite(text.begin, 1, text_bytes(text), data_stdout());
    flush_output();
}
