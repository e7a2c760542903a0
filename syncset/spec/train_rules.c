/* Rules and defaults of `spec.train` that involve more than one field. */
#include "syncset/spec/document.h"
#include "syncset/spec/lora_spec.h"
#include "syncset/spec/reporting.h"

enum {
    DEFAULT_HANG_TIMEOUT_MS = 10 * 60 * 1000,
    MOST_SAMPLE_PROMPTS = 16,
};

static bool check_4bit(const Document *document, const TrainSpec *train)
{
    static const char *const ways_out[] = {"take out bf16 and fp16", "set bf16: true", "set fp16: true"};
    const ModelSpec *model = &train->model;
    int precision = train->args.bf16 ? COMPUTE_BFLOAT16 : train->args.fp16 ? COMPUTE_FLOAT16 : COMPUTE_FLOAT32;
    int wanted = model->bnb_4bit_compute_dtype % N_COMPUTE_DTYPES;

    if (model->load_in_4bit == true && model->load_in_8bit)
        return REFUSE(document, "spec.train.model.load_in_4bit", "give this or load_in_8bit, not both");
    if (model->load_in_4bit == UNSET && !model->adapter &&
        (wanted != UNSET || model->bnb_4bit_use_double_quant != UNSET))
        return REFUSE(document, "spec.train.model", "bnb_4bit_%s goes with load_in_4bit: true",
                      wanted != UNSET ? "compute_dtype" : "use_double_quant");
    return wanted == UNSET || wanted == precision || model->load_in_4bit == false ||
           !section_is_sound(document, "args") ||
           REFUSE(
               document, "spec.train.model.bnb_4bit_compute_dtype",
               "4-bit weights are multiplied in the run's precision, which is another; in args, %s, or leave this out",
               ways_out[wanted]);
}

static bool check_model(const Document *document, const TrainSpec *train)
{
    const ModelSpec *model = &train->model;

    if (!model->from && !model->config && !model->adapter)
        return REFUSE(document, "spec.train.model", "give \"from\" or \"config\"");
    if (!model->from && !model->adapter && model->init == INIT_PRETRAINED)
        return REFUSE(document, "spec.train.model.init", "pretrained weights need \"from\"");
    if ((model->load_in_8bit || model->load_in_4bit == true) && train->args.do_train && !train->lora &&
        !model->adapter && is_sound(document, "spec.train.lora"))
        return REFUSE(document, model->load_in_8bit ? "spec.train.model.load_in_8bit" : "spec.train.model.load_in_4bit",
                      "weights in %d bits cannot be trained; add train.lora to train an adapter beside them",
                      model->load_in_8bit ? 8 : 4);
    return check_4bit(document, train);
}

static bool check_sets(const Document *document, const TrainSpec *train)
{
    const DataSpec *data = &train->data;
    bool has_named_validation = json_object_get(data->validation_sets, "validation");

    if (train->args.do_train && !data_names_rows(data->train) && is_sound(document, "spec.train.args.do_train"))
        return REFUSE(document, "spec.train.data", "\"train\" is missing");
    if (data->validation_fraction > 0 && !data_names_rows(data->train))
        return REFUSE(document, "spec.train.data.validation_fraction",
                      "this takes its rows from \"train\", which is missing");
    if (data->validation_fraction > 0 && (data->validation || has_named_validation))
        return REFUSE(document, "spec.train.data.validation_fraction",
                      "give this or a set named \"validation\", not both");
    if (data->validation && has_named_validation)
        return REFUSE(document, "spec.train.data.validation_sets",
                      "the name \"validation\" is taken by data.validation");
    return true;
}

static bool check_samples(const Document *document, const TrainSpec *train)
{
    const json_t *prompts = train->samples.prompts;
    bool are_prompts = json_array_size(prompts) > 0 && json_array_size(prompts) <= MOST_SAMPLE_PROMPTS;

    for (size_t i = 0; i < json_array_size(prompts); i++)
        are_prompts &= json_string_length(json_array_get(prompts, i)) || json_array_size(json_array_get(prompts, i));
    if (task_rules[train->task].takes_label)
        return REFUSE(document, "spec.train.samples", "%s writes no text; `spinctl predict` labels rows",
                      task_names[train->task]);
    return are_prompts ||
           REFUSE(document, "spec.train.samples.prompts",
                  "expected a list of 1 to %d prompts, each a text or a list of messages, as in [\"Hi\", [{role: user, "
                  "content: Hi}]]",
                  MOST_SAMPLE_PROMPTS);
}

static bool check_problem_type(const Document *document, const TrainSpec *train)
{
    const json_t *other = json_object_get(train->model.config, "problem_type");

    if (!task_rules[train->task].takes_label)
        return REFUSE(document, "spec.train.problem_type", "this goes with \"task: classification\"");
    return !other || g_strcmp0(json_string_value(other), problem_type_names[train->problem_type]) == 0 ||
           REFUSE(document, "spec.train.problem_type", "differs from model.config.problem_type; keep one");
}

bool check_train(const Document *document, const SyncSet *set)
{
    const TrainSpec *train = set->train;
    bool ok = true;

    if (set->files || set->workdir || set->setup)
        ok = REFUSE(document,
                    set->files     ? "spec.files"
                    : set->workdir ? "spec.workdir"
                                   : "spec.setup",
                    "this goes with a \"command\"; the engine brings all that it needs");
    if (set->resources.gpus > 1)
        ok = REFUSE(document, "spec.resources.gpus", "a rank of the engine uses one GPU; ask for more ranks instead");
    ok &= !section_is_sound(document, "model") || check_model(document, train);
    if (section_is_sound(document, "data")) {
        ok &= !is_sound(document, "spec.train.task") || check_data(document, train);
        ok &= check_sets(document, train);
    }
    ok &= !train->lora ||
          lora_spec_check(train->lora, "spec.train.lora", &document->source, document->root, document->error);
    ok &= train->problem_type == UNSET || !is_sound(document, "spec.train.problem_type") ||
          !is_sound(document, "spec.train.task") || check_problem_type(document, train);
    ok &= !train->samples.prompts || check_samples(document, train);
    return check_arguments(document, set) && ok;
}

static void move_problem_type(json_t *train)
{
    json_t *model = json_object_get(train, "model"), *problem = json_object_get(train, "problem_type");

    if (!problem || !model)
        return;
    set_default(model, "config", json_object());
    json_object_set(json_object_get(model, "config"), "problem_type", problem);
    json_object_del(train, "problem_type");
}

/* An adapter brings defaults of its own. */
static void settle_4bit(const ModelSpec *given, json_t *model)
{
    bool is_off = given->load_in_4bit == false;

    if (is_off && !given->adapter)
        json_object_del(model, "load_in_4bit");
    if (is_off || (given->bnb_4bit_use_double_quant == true && !given->adapter))
        json_object_del(model, "bnb_4bit_use_double_quant");
    json_object_del(model, "bnb_4bit_compute_dtype");
}

/* Paging changes no result, so a job stays the same job under any name of its optimizer. */
static const char *first_optim_name(const char *name)
{
    if (!g_str_has_suffix(name, "_8bit"))
        return "adamw_torch";
    return g_str_equal(name, "adamw_torch_8bit") ? name : "adamw_8bit";
}

void settle_train_defaults(const SyncSet *set, json_t *spec)
{
    json_t *train = json_object_get(spec, "train"), *args = json_object_get(train, "args");
    const TrainArgs *given = &set->train->args;

    set_default(json_object_get(spec, "restart"), "hang_timeout", json_integer(DEFAULT_HANG_TIMEOUT_MS));
    set_default(json_object_get(train, "model"), "init",
                json_string(set->train->model.from || set->train->model.adapter ? "pretrained" : "random"));
    set_default(args, "eval_strategy", json_string(given->eval_steps != UNSET ? "steps" : "no"));
    set_default(args, "eval_steps", json_incref(json_object_get(args, "logging_steps")));
    if (given->warmup_steps > 0 && given->warmup_steps < 1) {
        json_object_set(args, "warmup_ratio", json_object_get(args, "warmup_steps"));
        json_object_set_new(args, "warmup_steps", json_integer(0));
    }
    move_problem_type(train);
    settle_4bit(&set->train->model, json_object_get(train, "model"));
    json_object_set_new(args, "optim", json_string(first_optim_name(json_get_string(args, "optim"))));
    if (!train_fits_itself(given))
        set_default(args, "gradient_checkpointing", json_false());
    reporting_settle(args);
    json_object_del(args, "accelerator_config");
    if (!given->assistant_only_loss)
        json_object_del(args, "assistant_only_loss");
    if (json_object_size(json_object_get(args, "lr_scheduler_kwargs")) == 0)
        json_object_del(args, "lr_scheduler_kwargs");
    if (given->data_seed == given->seed)
        json_object_del(args, "data_seed");
    if (json_object_size(json_object_get(json_object_get(train, "tokenizer"), "special_tokens")) == 0)
        json_object_del(json_object_get(train, "tokenizer"), "special_tokens");
    if (given->output_dir)
        json_object_set_new(spec, "output_dir", json_string(given->output_dir));
    json_object_del(args, "output_dir");
    if (given->save_total_limit == 0)
        json_object_del(args, "save_total_limit");
    if (g_strcmp0(given->resume_from_checkpoint, "true") == 0)
        json_object_del(args, "resume_from_checkpoint");
}
