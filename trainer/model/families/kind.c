#include "trainer/model/families/kind.h"

const ModelKind causal_lm_kind = {TASK_CAUSAL_LM, "CAUSAL_LM", .is_causal = true};
const ModelKind seq2seq_lm_kind = {TASK_SEQ2SEQ, "SEQ_2_SEQ_LM", .is_encoder_decoder = true};
const ModelKind classifier_kind = {TASK_CLASSIFICATION, "SEQ_CLS", .is_classifier = true};

int32_t pooled_position(Pooling pooling, const int32_t *ids, int32_t length)
{
    int32_t position = pooling.takes_last ? length - 1 : 0;

    while (position > 0 && ids[position] == pooling.pad_id)
        position--;
    return position;
}
