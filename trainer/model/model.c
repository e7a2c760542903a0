#include "trainer/model/model.h"

#include "trainer/model/families/labels.h"

#include "trainer/ops/pairs.h"

static const Family *const families[] = {&gpt2_family,       &llama_family,     &mistral_family, &ministral_family,
                                         &qwen2_family,      &qwen3_family,     &gemma3_family,  &phi3_family,
                                         &t5_family,         &bert_family,      &roberta_family, &xlm_roberta_family,
                                         &distilbert_family, &modernbert_family};

const Family *family_find(const char *model_type)
{
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++)
        if (g_strcmp0(families[i]->model_type, model_type) == 0)
            return families[i];
    return NULL;
}

const Family *model_family(const json_t *config)
{
    const Family *family = family_find(json_get_string(config, "model_type"));

    g_assert(family);
    return family;
}

char *family_names(const ModelKind *kind)
{
    GString *names = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(families); i++)
        if (!kind || kind == families[i]->kind || (kind->is_classifier && families[i]->kind->is_causal))
            g_string_append_printf(names, "%s%s", names->len ? ", " : "", families[i]->model_type);
    return g_string_free(names, FALSE);
}

int32_t model_first_position(const json_t *config)
{
    const Family *family = model_family(config);

    return family->first_position ? family->first_position(config) : 0;
}

void number_positions(int32_t first_position, const int32_t *ids, const int32_t *positions, int64_t tokens,
                      int32_t *position_ids)
{
    int32_t padding_id = first_position - 1, next = first_position;

    for (int64_t at = 0; at < tokens; at++) {
        if (positions[at] == 0)
            next = first_position;
        position_ids[at] = ids[at] == padding_id ? padding_id : next++;
    }
}

static void weight_free(void *weight)
{
    g_free(((Weight *)weight)->name);
    g_free(((Weight *)weight)->adapter_key);
    g_free(((Weight *)weight)->trained_rows.ids);
    g_free(((Weight *)weight)->trained_rows.slots);
    g_free(weight);
}

Model *model_new(const json_t *config)
{
    Model *model = g_new0(Model, 1);

    model->family = model_family(config);
    model->first_position = model_first_position(config);
    model->kind = kind_with_head(model->family->kind, config);
    model->pooling = pooling_of(model->family->kind, config);
    model->weights = g_ptr_array_new_with_free_func(weight_free);
    model->network = model->family->declare(model, config);
    return model;
}

void model_free(Model *model)
{
    g_ptr_array_unref(model->weights);
    g_free(model->network);
    g_free(model);
}

void model_run(const Model *model, HeadFunction apply_head, Tape *tape, const Batch *batch, Pass pass)
{
    pass.host_targets = batch->host_targets;
    pass.scored_places = batch->scored_places;
    pass.n_scored = batch->n_scored;
    pass.value_targets = batch->value_targets;
    pass.pairs = batch->pairs;
    pass.answer_rows = &batch->answer_rows;
    tape_begin(tape, pass);

    ModelOutput output = model->family->forward(tape, model->network, batch);

    if (model->pooling.takes_last)
        output.hidden = pick_tokens(tape, output.hidden, batch->answer_ids, &batch->answer_rows);
    apply_head(tape, output.head, output.hidden, batch->targets);
    if (pass.training)
        tape_backward(tape);
}

Tape *model_measure(Model *model, HeadFunction apply_head, const TrainArgs *args, BatchExtent capacity, bool on_gpu)
{
    Tape *tape = tape_new(args->bf16 ? TYPE_BF16 : args->fp16 ? TYPE_F16 : TYPE_F32, capacity.rows);
    Batch batch = {.rows.tokens = capacity.rows, .answer_rows.tokens = capacity.answers};

    batch.pairs = capacity.has_pairs ? &(Pairs){0} : NULL;
    tape->disables_dropout = args->dpo.disable_dropout;
    tape->answer_capacity = capacity.answers;
    tape->gathers = capacity.gathers;
    tape->on_gpu = on_gpu;
    tape->recomputes = args->gradient_checkpointing;
    model_run(model, apply_head, tape, &batch, (Pass){.training = false});
    if (args->do_train)
        model_run(model, apply_head, tape, &batch, (Pass){.training = true});
    return tape;
}

json_t *model_describe_weights(const Model *model)
{
    json_t *tensors = json_array();

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);

        if (weight->is_frozen)
            continue;

        json_int_t rows = weight->rows, columns = weight->columns;
        json_t *shape = weight->is_vector ? json_pack("[I]", columns) : json_pack("[II]", rows, columns);

        json_array_append_new(tensors, json_pack("{ss so}", "name", weight_saved_name(weight), "shape", shape));
    }
    return tensors;
}
