/*
 * What a model reads and gives, whatever it is trained for. The kinds are Transformers' AutoModelForCausalLM,
 * AutoModelForSeq2SeqLM and AutoModelForSequenceClassification.
 */
#pragma once

#include "syncset/spec/train_spec.h"

typedef struct {
    TrainTask task; /* The plain task for such a model, which is also its `lora.task_type`. */
    const char *peft_task_type;
    bool is_causal;          /* It continues its prompt. */
    bool is_encoder_decoder; /* Its decoder writes an answer, from `decoder_start_token_id` on. */
    bool is_classifier;      /* It gives a label for a text or a pair, and has no language head. */
} ModelKind;

extern const ModelKind causal_lm_kind, seq2seq_lm_kind, classifier_kind;

/* Which token of a row stands for it in a classifier. */
typedef struct {
    bool takes_last; /* A causal model's layers have read the whole row only there. Encoders take the first. */
    int32_t pad_id;  /* As in Transformers, tokens of this id do not count as the last. It may be UNSET. */
} Pooling;

int32_t pooled_position(Pooling pooling, const int32_t *ids, int32_t length);
