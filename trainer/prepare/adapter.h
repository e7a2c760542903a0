/* The steps of preparing that open, check and describe a LoRA adapter. */
#pragma once

#include "trainer/export/adapter_folder.h"
#include "trainer/prepare/prepare.h"
#include "trainer/tokenizer/bundle.h"

typedef struct {
    AdapterFolder start; /* `model.adapter` */
    char *start_weights;
    bool names_base; /* it does, not the spec */
    json_t *config;  /* the ADAPTER_CONFIG of the result; NULL without LoRA */
} AdapterWork;

void adapter_work_clear(AdapterWork *work);

/*
 * Opens `model.adapter`, if there is one. Unless the spec names a base, the adapter's goes into `model` and `base`.
 */
bool adapter_work_open(AdapterWork *work, Hub *hub, ModelSpec *model, ModelFolder *base, GError **error);
/* An adapter's folder has no config.json, from which Transformers would take the class and so the special tokens. */
void adapter_name_tokenizer_class(TokenizerBundle *tokenizer, const char *model_type);
/* Checks the adapter against the model's final configuration and its files, if any, and sets `lora` and `adapter` of
 * the result. */
bool adapter_work_resolve(AdapterWork *work, const TrainSpec *spec, const json_t *config, GStrv base_weights,
                          Prepared *result, GError **error);
/* Once the base's weights are among the inputs: returns its record, and completes the configuration and the result. */
json_t *adapter_work_record_base(AdapterWork *work, const TrainSpec *spec, const ModelFolder *base,
                                 const json_t *config, Prepared *result, GError **error);
