/* A model's weights in Transformers' safetensors files. */
#pragma once

#include "trainer/model/model.h"

typedef struct Pretrained Pretrained;

/* Fails unless the files (NULL-terminated paths) hold every weight of `model`, in a shape that can be loaded. */
Pretrained *pretrained_open(const Model *model, const char *const *paths, GError **error);
void pretrained_close(Pretrained *pretrained);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pretrained, pretrained_close)

/* Whole rows of a weight, into host memory. */
bool pretrained_read(const Pretrained *pretrained, const Weight *weight, int64_t first_row, int64_t rows, float *values,
                     GError **error);
