/* The fields that name a model or a tokenizer. */
#include <string.h>

#include "syncset/spec/field_tables.h"

#define ID_PART "[A-Za-z0-9_]([A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"

bool is_hub_id(const char *text)
{
    return g_regex_match_simple("\\A(" ID_PART "/)?" ID_PART "\\z", text, 0, 0) && !strstr(text, "--") &&
           !strstr(text, "..");
}

static bool names_a_repository(const char *text)
{
    return is_hub_id(text) && !g_str_has_suffix(text, ".json") && !g_str_has_suffix(text, ".safetensors");
}

/* clang-format off */
/* These change the experiment only through the files that they produce, which are compared by content. */
const Field model_fields[] = {
    {"from", FIELD_PATH, offsetof(ModelSpec, from),
     "A Transformers folder with safetensors weights or, if there is no such folder, an id on the Hub.",
     .or_name = names_a_repository},
    {"revision", FIELD_TEXT, offsetof(ModelSpec, revision), "A branch, tag or commit on the Hub.",
     .otherwise = "`main`"},
    {"init", FIELD_CHOICE, offsetof(ModelSpec, init), "Where the weights start.",
     .otherwise = "`pretrained` with `from` or `adapter`, else `random`", .edit = EDIT_MODEL, WORDS("pretrained", "random")},
    {"config", FIELD_ANY_MAP, offsetof(ModelSpec, config),
     "Keys of `config.json`; they replace those of `from`."},
    {"load_in_8bit", FIELD_BOOL, offsetof(ModelSpec, load_in_8bit),
     "Keeps the frozen weights of linear layers in 8 bits. Training then needs an adapter.", "false",
     .edit = EDIT_EXPERIMENT},
    {"load_in_4bit", FIELD_CHOICE, offsetof(ModelSpec, load_in_4bit),
     "Keeps them in 4 bits, as [NF4](lora.md#4-bit-weights-qlora). Training then needs an adapter.",
     .otherwise = "as `adapter` was trained, else `false`", .edit = EDIT_EXPERIMENT, WORDS("false", "true")},
    {"bnb_4bit_use_double_quant", FIELD_CHOICE, offsetof(ModelSpec, bnb_4bit_use_double_quant),
     "Keeps the scales of 4-bit weights in 8 bits.",
     .otherwise = "as `adapter` was trained, else `true`", .edit = EDIT_EXPERIMENT, WORDS("false", "true")},
    {"bnb_4bit_compute_dtype", FIELD_CHOICE, offsetof(ModelSpec, bnb_4bit_compute_dtype),
     "The type in which 4-bit weights are multiplied. It must be the precision that `args` sets.", .otherwise = "that precision",
     WORDS("float32", "bfloat16", "float16", "fp32", "bf16", "fp16", "torch.float32", "torch.bfloat16", "torch.float16")},
    {"adapter", FIELD_PATH, offsetof(ModelSpec, adapter),
     "A [LoRA adapter](lora.md) to start from: a PEFT folder, a finished run, or an id on the Hub.",
     .or_name = names_a_repository},

    /* The rest of Transformers' BitsAndBytesConfig. */
    UNSUPPORTED("bnb_4bit_quant_type", "it can be nf4", "nf4"),
    UNSUPPORTED("llm_int8_skip_modules", "a layer that lora.modules_to_save trains is not quantized", NULL),
    PLANNED_BUT("llm_int8_enable_fp32_cpu_offload", "false"), PLANNED_BUT("llm_int8_has_fp16_weight", "false"),
    PLANNED_BUT("quant_method", "bitsandbytes"), QUIET("bnb_4bit_quant_storage"), INERT("llm_int8_threshold"),
    {0},
};

const Field tokenizer_fields[] = {
    {"from", FIELD_PATH, offsetof(TokenizerSpec, from),
     "A folder with `tokenizer.json`, that file, an id on the Hub, or `bytes`.",
     .otherwise = "`model.adapter` if it has one, else `model.from`, else `bytes`", WORDS("bytes"), .or_name = names_a_repository},
    {"revision", FIELD_TEXT, offsetof(TokenizerSpec, revision), "A branch, tag or commit on the Hub.",
     .otherwise = "the model's for the same id, else `main`"},
    {"special_tokens", FIELD_ANY_MAP, offsetof(TokenizerSpec, special_tokens),
     "Tokens by role, such as `pad_token`. New ones get the next ids, and the embeddings grow."},
    {0},
};
/* clang-format on */
