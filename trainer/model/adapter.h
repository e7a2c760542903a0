/* LoRA and quantized weights on a model of any family, with PEFT's rules for names. */
#pragma once

#include "syncset/spec/lora_spec.h"
#include "trainer/model/model.h"
#include "trainer/model/module_names.h"

/*
 * The model of a resolved configuration. With `lora` (canonical JSON, or NULL), the adapter's weights follow the
 * base's, which are frozen but for those that it names. `quantization` is for the linear layers that the adapter does
 * not train.
 */
Model *adapted_model_new(const json_t *config, json_t *lora, Quantization quantization, GError **error);

/* Refuses a name that matches nothing. PEFT ignores it, so a typo would go unseen. */
bool adapter_check_names(const Model *model, const json_t *lora, GError **error);
/* Likewise for a pattern or a block that chooses none of the layers of an adapted model. */
bool adapter_check_choices(const Model *model, const json_t *lora, GError **error);
/* The adapter_config.json with which PEFT builds the same adapter, but for the name of the base. */
json_t *adapter_describe(const Model *model, json_t *lora);
/* Counts the elements of the weights that are not frozen. */
int64_t model_trained_parameters(const Model *model);
