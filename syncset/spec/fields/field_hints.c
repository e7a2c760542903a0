/* Suggests what the writer of an unknown key or a misshapen value may have meant. */
#include <string.h>

#include "syncset/base/suggest.h"
#include "syncset/spec/fields/field_reading.h"

enum {
    MOST_KEYS_LISTED = 16,
    LONGEST_EXAMPLE = 80,
};

/* What Slurm, torchrun, Kubernetes and training scripts call our keys. The first that a section has counts. */
static const struct {
    const char *ours, *theirs;
} synonyms[] = {
    {"ranks", " nodes nnodes ntasks replicas workers world_size num_processes "},
    {"ranks_per_node", " nproc_per_node ntasks_per_node "},
    {"time_limit", " time timeout walltime "},
    {"resources", " cpus gpus gres mem memory "},
    {"after", " dependency depends_on "},
    {"command", " cmd entrypoint run script "},
    {"cpus", " cores cpus_per_task "},
    {"memory", " mem ram "},
    {"gpus", " gres nvidia.com/gpu "},
    {"from", " name id path model model_name model_name_or_path pretrained "},
    {"train", " file files path dataset train_file data_files "},
    {"validation", " dev eval val valid test eval_file validation_file "},
    {"text", " column input prompt source text_column dataset_text_field "},
    {"target", " answer completion output response "},
    {"max_length", " block_size max_seq_length max_source_length seq_len "},
    {"delimiter", " separator "},
    {"skiprows", " skip_rows "},
    {"column_names", " columns "},
    {"data", " dataset "},
    {"args", " training_args "},
    {"lora", " peft "},
    {"learning_rate", " lr "},
    {"per_device_train_batch_size", " batch batch_size train_batch_size micro_batch_size "},
    {"num_train_epochs", " epochs num_epochs max_epochs "},
    {"max_steps", " steps num_steps max_iters "},
    {"r", " rank "},
    {"lora_alpha", " alpha "},
    {"lora_dropout", " dropout "},
};

/* TRL's scripts keep these among the training arguments. */
static const struct {
    const char *place, *theirs;
} moved[] = {
    {"model.from", " model_name_or_path "},
    {"model.revision", " model_revision "},
    {"model.load_in_8bit", " load_in_8bit "},
    {"model.load_in_4bit", " load_in_4bit quantization_config quantization_bit bnb_config "},
    {"model.bnb_4bit_quant_type", " bnb_4bit_quant_type "},
    {"model.bnb_4bit_compute_dtype", " bnb_4bit_compute_dtype "},
    {"model.bnb_4bit_use_double_quant", " bnb_4bit_use_double_quant use_bnb_nested_quant double_quantization "},
    {"data.train", " dataset_name dataset_config dataset_train_split train_dataset "},
    {"data.validation", " dataset_test_split eval_dataset "},
    {"data.text", " formatting_func "},
    {"lora", " peft_config use_peft "},
    {"lora.r", " lora_r "},
    {"lora.lora_alpha", " lora_alpha "},
    {"lora.lora_dropout", " lora_dropout "},
    {"lora.target_modules", " lora_target_modules "},
    {"lora.modules_to_save", " lora_modules_to_save "},
    {"lora.use_rslora", " use_rslora "},
};

/* Lists the keys that have an effect and, with `all`, the inert and planned ones too. */
static GPtrArray *list_keys(const Field *fields, bool all)
{
    GPtrArray *keys = g_ptr_array_new();

    for (; fields->key; fields++)
        if (!fields->derived && (all || field_has_value(fields)))
            g_ptr_array_add(keys, (char *)fields->key);
    g_ptr_array_add(keys, NULL);
    return keys;
}

char *hint_for_unknown_key(const Field *fields, const char *key)
{
    g_autoptr(GPtrArray) known = list_keys(fields, true), honoured = list_keys(fields, false);
    g_autofree char *word = g_strdelimit(g_strconcat(" ", key, " ", NULL), "-", '_');
    g_autofree char *near = suggestion(key, (const char *const *)known->pdata);
    g_autofree char *listed = g_strjoinv(", ", (char **)honoured->pdata);

    if (strchr(key, ':'))
        return g_strdup("; a key's colon needs a space after it");
    if (g_str_equal(key, "header") && g_strv_contains((const char *const *)known->pdata, "skiprows"))
        return g_strdup(
            "; \"skiprows\" counts the lines above the header, and \"column_names\" is for files without one");
    for (size_t i = 0; i < G_N_ELEMENTS(synonyms); i++)
        if (strstr(synonyms[i].theirs, word) && g_strv_contains((const char *const *)known->pdata, synonyms[i].ours))
            return g_strdup_printf("; did you mean \"%s\"?", synonyms[i].ours);
    for (size_t i = 0; i < G_N_ELEMENTS(moved); i++)
        if (strstr(moved[i].theirs, word))
            return g_strdup_printf("; its place is train.%s", moved[i].place);
    return *near || honoured->len > MOST_KEYS_LISTED + 1 ? g_steal_pointer(&near)
                                                         : g_strconcat("; the keys here are ", listed, NULL);
}

/* To YAML, `{seed:2}` and `{seed=2}` are keys with no value. Only a key that is near pays for a search of the map. */
bool looks_misspelt(const Field *fields, const YamlNode *map, const char *key)
{
    if (!name_is_valid(key))
        return true;
    for (; fields->key; fields++)
        if (is_misspelling(key, fields->key, false) && is_misspelling(key, fields->key, yaml_lookup(map, fields->key)))
            return true;
    return false;
}

static bool can_stand_in_a_flow(const char *text)
{
    return *text && strlen(text) <= LONGEST_EXAMPLE && !strpbrk(text, "[]{},:#&*!|<>'\"%@`;\n");
}

char *hint_for_scalar_section(const Field *fields, const char *text)
{
    static const char *const leading[] = {"from", "train", "host", "name", NULL};

    return can_stand_in_a_flow(text) && g_strv_contains(leading, fields->key)
               ? g_strdup_printf("a map such as {%s: %s}", fields->key, text)
               : NULL;
}

char *hint_for_scalar_list(const char *text)
{
    g_auto(GStrv) words = NULL;

    if (!can_stand_in_a_flow(text) || !g_shell_parse_argv(text, NULL, &words, NULL))
        return NULL;

    g_autofree char *items = g_strjoinv(", ", words);
    return g_strdup_printf("a list such as [%s]", items);
}
