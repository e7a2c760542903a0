#include "cmd/spin-model/open_model.h"
#include "cmd/spin-model/verbs.h"
#include "syncset/base/units.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/export/merge.h"
#include "trainer/export/saved_weights.h"

static Dtype parse_dtype(const char *typed)
{
    for (Dtype dtype = 0; dtype < N_DTYPES; dtype++)
        if (g_ascii_strcasecmp(typed, dtypes[dtype].option) == 0 || g_ascii_strcasecmp(typed, dtypes[dtype].torch) == 0)
            return dtype;
    die(EXIT_BAD_INPUT, "--dtype takes bf16, fp16 or fp32, not \"%s\"", typed);
}

static int64_t parse_shard_size(const char *typed)
{
    int64_t bytes;

    if (!parse_size(typed, &bytes) || bytes <= 0)
        die(EXIT_BAD_INPUT, "--max-shard-size takes a size such as 2GB or 500MiB, not \"%s\"", typed);
    return bytes;
}

static volatile sig_atomic_t stop_signal;

static void on_stop(int number)
{
    stop_signal = number;
}

/* From here on there are files to remove, so a signal makes the export fail, and only then ends the program. */
static ExportFolder *open_folder(const ExportOptions *options, GError **error)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};

    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        if (signal(numbers[i], SIG_IGN) != SIG_IGN)
            sigaction(numbers[i], &(struct sigaction){.sa_handler = on_stop, .sa_flags = SA_RESTART | SA_RESETHAND},
                      NULL);
    return export_folder_open(options, error);
}

/* What --merge and its options ask for. */
typedef struct {
    gboolean is_wanted, unquantized;
    const char *base;
} Merge;

/* Each of these three returns what it has written, in words, for g_free. */

static char *write_checkpoint(const char *path, const ExportOptions *options, GError **error)
{
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, error);
    g_autoptr(ExportFolder) folder =
        checkpoint && checkpoint_verify(checkpoint, error) ? open_folder(options, error) : NULL;

    return folder && export_checkpoint(checkpoint, folder, error)
               ? g_strdup_printf("step %" G_GINT64_FORMAT, checkpoint->step)
               : NULL;
}

static char *write_adapter(const ModelFolder *files, const ExportOptions *options, GError **error)
{
    g_autoptr(ExportFolder) folder = open_folder(options, error);

    return folder && export_adapter(files, folder, error) ? g_strdup("the adapter") : NULL;
}

static char *write_model(const char *from, Merge merge, const ExportOptions *options, GError **error)
{
    g_auto(OpenModel) model =
        open_model(from, merge.base, merge.unquantized ? WEIGHTS_UNQUANTIZED : WEIGHTS_AS_TRAINED);
    const LoadedModel *loaded = model.loaded;

    if (merge.is_wanted && !loaded->adapter.lora)
        die(EXIT_BAD_INPUT, "%s holds no adapter, so there is nothing to merge", from);
    if (!merge.is_wanted && loaded->adapter.lora)
        return write_adapter(&loaded->folder, options, error);

    /* One thread gives the same bits whatever the number of cores. */
    g_autoptr(Device) host = cpu_device_open(1, error);
    g_autoptr(ExportFolder) folder = host ? open_folder(options, error) : NULL;

    return folder && merge_into_folder(loaded, host, folder, error)
               ? g_strdup(merge.is_wanted ? "the merged model" : "the model")
               : NULL;
}

static char *write_export(const char *typed, Merge merge, const ExportOptions *options, GError **error)
{
    if (merge.is_wanted || !g_file_test(typed, G_FILE_TEST_IS_DIR))
        return write_model(typed, merge, options, error);

    g_autofree char *from = locate_model(typed);
    ModelFolder files = {from, from};

    return model_folder_has(&files, CHECKPOINT_MANIFEST) ? write_checkpoint(from, options, error)
           : model_folder_has(&files, ADAPTER_CONFIG)    ? write_adapter(&files, options, error)
                                                         : write_model(from, merge, options, error);
}

static int run(const Verb *verb, char **argv)
{
    Merge merge = {0};
    g_autofree char *base = NULL, *dtype = NULL, *shard_size = NULL;
    const GOptionEntry entries[] = {
        {"dtype", 0, 0, G_OPTION_ARG_STRING, &dtype, "The type of the weights [fp32]", "bf16|fp16|fp32"},
        {"max-shard-size", 0, 0, G_OPTION_ARG_STRING, &shard_size, "Larger weights are split into files [5GB]", "SIZE"},
        {"merge", 0, 0, G_OPTION_ARG_NONE, &merge.is_wanted, "Add an adapter to its base, which gives a whole model"},
        {"base", 0, 0, G_OPTION_ARG_FILENAME, &base, "Where the base is now", "MODEL"},
        {"unquantized", 0, 0, G_OPTION_ARG_NONE, &merge.unquantized,
         "Add it to the base as stored, though it was trained on 4 bits"},
        {0},
    };
    g_auto(GStrv) paths = parse_arguments(verb, argv, &(Syntax){entries, 2, 2}, NULL);
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    ExportOptions options = {paths[1], parse_dtype(dtype ?: "fp32"), shard_size ? parse_shard_size(shard_size) : 0,
                             notes, &stop_signal};
    g_autoptr(GError) error = NULL;

    merge.base = base;
    if ((base || merge.unquantized) && !merge.is_wanted)
        die(EXIT_BAD_INPUT, "--%s goes with --merge", base ? "base" : "unquantized");

    g_autofree char *written = write_export(paths[0], merge, &options, &error);
    if (!written && stop_signal)
        raise(stop_signal);
    if (!written)
        die_of_model(error);
    FOR_EACH (char, note, notes)
        print_note(note);
    printf("%s is in %s\n", written, options.path);
    return EXIT_DONE;
}

const Verb model_verb_export = {EXPORT_VERB, run,
                                "spinctl export runs/chat model --merge --dtype bf16\n"
                                "spinctl export runs/wikitext/checkpoint-500 step500"};
