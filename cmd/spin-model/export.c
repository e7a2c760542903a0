#include "cmd/spin-model/open_model.h"
#include "cmd/spin-model/verbs.h"
#include "syncset/base/files.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/export/merge.h"

static void check_holds_no_model(const char *folder)
{
    static const char *const names[] = {CHECKPOINT_MODEL_CONFIG, ADAPTER_CONFIG, ADAPTER_BASE,
                                        GENERATION_CONFIG,       TOKENIZER_FILE, TOKENIZER_CONFIG_FILE,
                                        SPECIAL_TOKENS_FILE,     CHAT_TEMPLATE};

    if (!*folder || g_file_test(folder, G_FILE_TEST_IS_REGULAR))
        die(EXIT_BAD_INPUT, "\"%s\" is not a folder; name a new one", folder);
    if (exported_weights_in(folder))
        die(EXIT_BAD_INPUT, "%s holds a model already; name a new folder", folder);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (model_folder_has(&(ModelFolder){folder}, names[i]))
            die(EXIT_BAD_INPUT, "%s holds a model's %s already; name a new folder", folder, names[i]);
}

static void export_checkpoint(const char *path, const char *folder)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, &error);

    if (!checkpoint || !checkpoint_verify(checkpoint, &error))
        die(EXIT_BAD_INPUT, "%s", error->message);
    check_holds_no_model(folder);
    if (!checkpoint_export(checkpoint, folder, &error))
        die_of(error);
    printf("step %" G_GINT64_FORMAT " is in %s\n", checkpoint->step, folder);
}

static void export_merged(const char *typed, const char *typed_base, const char *folder)
{
    check_holds_no_model(folder);

    g_auto(OpenModel) model = open_model(typed, typed_base, false);
    const LoadedModel *loaded = model.loaded;
    g_autoptr(GError) error = NULL;

    if (!loaded->adapter.lora)
        die(EXIT_BAD_INPUT, "%s holds no adapter, so there is nothing to merge", typed);

    /* One thread gives the same bits whatever the number of cores. */
    g_autoptr(Device) host = cpu_device_open(1, &error);
    if (!host || !merge_into_folder(loaded, host, folder, &error))
        die_of(error);
    printf("the merged model is in %s\n", folder);
}

static int run(const Verb *verb, char **argv)
{
    gboolean merges = false;
    g_autofree char *base = NULL;
    const GOptionEntry options[] = {
        {"merge", 0, 0, G_OPTION_ARG_NONE, &merges, "Add an adapter to its base; it may be a finished run's too"},
        {"base", 0, 0, G_OPTION_ARG_FILENAME, &base, "Where the base is now", "MODEL"},
        {0},
    };
    g_auto(GStrv) paths = parse_arguments(verb, argv, &(Syntax){options, 2, 2}, NULL);

    if (base && !merges)
        die(EXIT_BAD_INPUT, "--base goes with --merge");
    if (merges)
        export_merged(paths[0], base, paths[1]);
    else
        export_checkpoint(paths[0], paths[1]);
    return EXIT_DONE;
}

const Verb model_verb_export = {EXPORT_VERB, run,
                                "spinctl export runs/wikitext/checkpoint-500 step500\n"
                                "spinctl export runs/lora merged --merge"};
