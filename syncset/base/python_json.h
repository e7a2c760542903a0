/* JSON as Python writes it, which has NaN, the infinities, and numbers of any size. */
#pragma once

#include "syncset/base/json.h"

/* What stands for the numbers that Jansson cannot hold. */
typedef enum {
    /* The nearest real up to ±1e308, and the text "NaN": a setting that is used is then refused by its name. */
    ODD_NUMBERS_OF_SETTINGS,
    /* A huge number is its own text. NaN and the infinities are null. */
    ODD_NUMBERS_OF_DATA,
} OddNumbers;

/* Works like json_loadb, and also skips the byte order mark that Windows editors write. */
json_t *python_json_load(const char *text, size_t bytes, size_t flags, OddNumbers odd, json_error_t *fault);
/* Reads a file of settings. `fault` may be NULL. */
json_t *python_json_of_bytes(GBytes *content, json_error_t *fault);
