#include "trainer/model/base_record.h"

static bool check(const void *value, GError **error)
{
    const BaseRecord *record = value;

    if (!json_is_object(record->config))
        return fail(error, SPIN_ERROR_INPUT, "config is not an object");
    return (record->weights ? json_is_object(record->weights) : record->seed >= 0) ||
           fail(error, SPIN_ERROR_INPUT, "it has neither \"weights\" nor a \"seed\"");
}

static const char *const quantization_names[] = {"none", "int8", "nf4", "nf4_double_quant", NULL};

CODEC(base_record_codec, BaseRecord,
      MEMBERS(REQUIRED(BaseRecord, format), REQUIRED(BaseRecord, config), OPTIONAL(BaseRecord, from),
              OPTIONAL(BaseRecord, revision), OPTIONAL(BaseRecord, weights),
              OPTIONAL(BaseRecord, seed, .absent = UNSET),
              OPTIONAL(BaseRecord, quantization, .names = quantization_names)),
      .check = check);

BaseRecord *base_record_read(const char *path, GError **error)
{
    g_autoptr(json_t) json = json_read_file(path, error);
    BaseRecord *record = NULL;

    /* The format comes first, since a newer one may have other keys. */
    if (json_get_int(json, "format") > BASE_RECORD_FORMAT)
        fail(error, SPIN_ERROR_INPUT, "%s is of a newer format; use a newer Spin", path);
    else if (json && !(record = base_record_decode(json, error)))
        g_prefix_error(error, "%s is damaged: ", path);
    return record;
}

Quantization base_quantization(const ModelSpec *spec, const BaseRecord *record)
{
    Quantization recorded = record ? record->quantization : QUANTIZATION_NONE;

    if (spec->load_in_8bit)
        return QUANTIZATION_INT8;
    if (spec->load_in_4bit == UNSET ? !is_nf4(recorded) : !spec->load_in_4bit)
        return QUANTIZATION_NONE;
    if (spec->bnb_4bit_use_double_quant != UNSET)
        return spec->bnb_4bit_use_double_quant ? QUANTIZATION_NF4_DOUBLE : QUANTIZATION_NF4;
    return is_nf4(recorded) ? recorded : QUANTIZATION_NF4_DOUBLE;
}
