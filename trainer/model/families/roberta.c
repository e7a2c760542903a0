/* RoBERTa and XLM-RoBERTa: BERT with positions that count on from the padding id, and a head of two layers. */
#include "trainer/model/families/bert.h"
#include "trainer/model/families/declare.h"

static void *declare(Model *model, const json_t *config)
{
    Bert *net = bert_declare_under(model, config, "roberta");
    int64_t width = net->shape.width;
    float deviation = json_get_number(config, "initializer_range");

    declare_padding_row(net->positions, config);
    net->head.input_dropout = net->head.dropout;
    net->head.dense = declare_task_head(model, "classifier.dense", width, width, deviation);
    net->head.classifier =
        declare_task_head(model, "classifier.out_proj", width, model_label_count(config) ?: 2, deviation);
    return net;
}

static int32_t first_position(const json_t *config)
{
    return (int32_t)json_get_int(config, "pad_token_id") + 1;
}

static bool check(json_t *config, GError **error)
{
    int positions = (int)json_get_int(config, "max_position_embeddings");

    if (first_position(config) >= positions)
        return fail(error, SPIN_ERROR_INPUT,
                    "max_position_embeddings (%d) leaves no room for a token, because positions start after "
                    "pad_token_id (%d)",
                    positions, first_position(config) - 1);
    return bert_check(config, error);
}

/* clang-format off */
#define SHARED_FIELDS                                                                                       \
    .kind = &classifier_kind,                                                                               \
    .lora_targets = (const char *const[]){"query", "value", NULL},                                          \
    .optional_prefix = "roberta.",                                                                          \
    .other_names = bert_other_names,                                                                        \
    .leftovers = (const char *const[]){"lm_head.*", "*pooler.dense.*", "*embeddings.position_ids", NULL},   \
    .max_length_key = "max_position_embeddings",                                                            \
    .first_position = first_position,                                                                       \
    .spell_out = labels_spell_out,                                                                          \
    .check = check,                                                                                         \
    .declare = declare,                                                                                     \
    .forward = bert_forward
/* clang-format on */

const Family roberta_family = {
    SHARED_FIELDS,
    .model_type = "roberta",
    .architecture = "RobertaForSequenceClassification",
    .keys = (const ConfigKey[]){{"vocab_size", KEY_COUNT, "50265"}, {"pad_token_id", KEY_TOKEN, "1"}, BERT_KEYS, {0}},
};

const Family xlm_roberta_family = {
    SHARED_FIELDS,
    .model_type = "xlm-roberta",
    .architecture = "XLMRobertaForSequenceClassification",
    .keys = (const ConfigKey[]){{"vocab_size", KEY_COUNT, "30522"}, {"pad_token_id", KEY_TOKEN, "1"}, BERT_KEYS, {0}},
};
