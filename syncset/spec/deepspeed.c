/*
 * What a DeepSpeed config means. A value fills an argument that the user left out, and is an error against one that
 * disagrees; "auto" leaves the argument alone. What no argument can say goes to the section `ds_config`.
 */
#include <inttypes.h>

#include "syncset/spec/deepspeed_config.h"
#include "syncset/spec/pasted_args.h"

#define OPTIMIZER "optimizer.params."
#define SCHEDULER "scheduler.params."
#define ZERO "zero_optimization."
#define MICRO_BATCH "per_device_train_batch_size"
#define ACCUMULATION "gradient_accumulation_steps"

/* DeepSpeed's defaults, where they are not the Trainer's. */
#define DEFAULT_RATE 1e-3
#define DEFAULT_WARMUP_STEPS 1000
#define DEFAULT_TORCH_ADAMW_DECAY 0.01

typedef struct {
    DeepspeedConfig config;
    json_t *args, *derived; /* the canonical sections */
    json_t *stated;         /* the arguments that the user wrote */
} Resolution;

static bool has_key(const Resolution *r, const char *key)
{
    return json_object_get(r->config.values, key);
}

static json_t *value_of(const Resolution *r, const char *key)
{
    return deepspeed_value(&r->config, key);
}

static bool value_is(const Resolution *r, const char *key, const char *word)
{
    return g_strcmp0(json_string_value(value_of(r, key)), word) == 0;
}

static bool fill_with(Resolution *r, const char *key, json_t *value, const char *argument)
{
    const json_t *stated = json_object_get(r->stated, argument);

    if (value && stated && !json_equal(value, stated)) {
        g_autofree char *ours = json_dumps(value, JSON_ENCODE_ANY | JSON_AS_TYPED);
        g_autofree char *theirs = json_dumps(stated, JSON_ENCODE_ANY | JSON_AS_TYPED);

        return deepspeed_refuse(&r->config, key,
                                "%s disagrees with args.%s, which is %s; make it \"auto\", or drop the argument", ours,
                                argument, theirs);
    }
    if (value)
        json_object_set(r->args, argument, value);
    return true;
}

static bool fill(Resolution *r, const char *key, const char *argument)
{
    return fill_with(r, key, value_of(r, key), argument);
}

/* Applies DeepSpeed's default if the config and the arguments both leave the key out. Takes the value. */
static void fall_back(Resolution *r, const char *key, const char *argument, json_t *value)
{
    if (!has_key(r, key) && !json_object_get(r->stated, argument))
        json_object_set(r->args, argument, value);
    json_decref(value);
}

static void derive(Resolution *r, const char *key)
{
    if (value_of(r, key))
        json_object_set(r->derived, key, value_of(r, key));
}

/* Returns 0 if neither the config nor the arguments give it. */
static int64_t given_count(const Resolution *r, const char *key, const char *argument)
{
    return json_integer_value(value_of(r, key) ?: json_object_get(r->stated, argument));
}

static bool resolve_batch(Resolution *r, int64_t ranks)
{
    int64_t total = json_integer_value(value_of(r, "train_batch_size"));
    int64_t micro = given_count(r, "train_micro_batch_size_per_gpu", MICRO_BATCH);
    int64_t accumulation = given_count(r, ACCUMULATION, ACCUMULATION);

    if (!fill(r, "train_micro_batch_size_per_gpu", MICRO_BATCH) || !fill(r, ACCUMULATION, ACCUMULATION))
        return false;
    if (!total)
        return true;
    if (json_is_string(json_object_get(r->args, MICRO_BATCH))) {
        derive(r, "train_batch_size");
        return !accumulation || deepspeed_refuse(&r->config, "train_batch_size",
                                                 "this and " ACCUMULATION " leave nothing for \"" MICRO_BATCH
                                                 ": auto\" to choose; drop " ACCUMULATION);
    }
    if (micro && accumulation && total != micro * accumulation * ranks)
        return deepspeed_refuse(&r->config, "train_batch_size",
                                "%" PRId64 " is not the micro batch × accumulation × ranks: %" PRId64 " × %" PRId64
                                " × %" PRId64 " = %" PRId64 "; make one of them \"auto\"",
                                total, micro, accumulation, ranks, micro * accumulation * ranks);
    if (micro && total % (micro * ranks))
        return deepspeed_refuse(&r->config, "train_batch_size",
                                "%" PRId64 " is not a multiple of the micro batch × ranks: %" PRId64 " × %" PRId64,
                                total, micro, ranks);
    accumulation = accumulation ?: micro ? total / (micro * ranks) : 1;
    if (total % accumulation)
        return deepspeed_refuse(&r->config, "train_batch_size",
                                "%" PRId64 " is not a multiple of " ACCUMULATION ", which is %" PRId64, total,
                                accumulation);
    if (total % (accumulation * ranks))
        deepspeed_note(&r->config,
                       "the %" PRId64 " rows of train_batch_size are shared unevenly among %" PRId64 " ranks", total,
                       ranks);
    json_object_set_new(r->args, MICRO_BATCH, json_integer((total / accumulation + ranks - 1) / ranks));
    json_object_set_new(r->args, ACCUMULATION, json_integer(accumulation));
    derive(r, "train_batch_size");
    return true;
}

/* The Trainer would ignore `optim` here, and keep fp32 moments. */
static bool check_optim(Resolution *r)
{
    const char *optim = json_get_string(r->stated, "optim");

    return !optim || !g_str_has_suffix(optim, "_8bit") ||
           deepspeed_refuse(&r->config, "optimizer.type",
                            "DeepSpeed's optimizer has fp32 moments, but args.optim is %s; drop the config's "
                            "\"optimizer\" to train in 8 bits, or drop the argument",
                            optim);
}

static bool resolve_optimizer(Resolution *r)
{
    const json_t *betas = value_of(r, OPTIMIZER "betas");
    bool decoupled = value_is(r, "optimizer.type", "AdamW") || !json_is_false(value_of(r, OPTIMIZER "adam_w_mode"));

    if (!has_key(r, "optimizer.type"))
        return true;
    json_object_set_new(r->derived, "optimizer", json_true());
    json_object_set_new(r->derived, "optimizer.l2_penalty", json_boolean(!decoupled));
    fall_back(r, OPTIMIZER "lr", "learning_rate", json_real(DEFAULT_RATE));
    if (decoupled && json_is_true(value_of(r, OPTIMIZER "torch_adam")))
        fall_back(r, OPTIMIZER "weight_decay", "weight_decay", json_real(DEFAULT_TORCH_ADAMW_DECAY));

    bool ok = check_optim(r);
    ok &= fill(r, OPTIMIZER "lr", "learning_rate");
    ok &= fill(r, OPTIMIZER "eps", "adam_epsilon");
    ok &= fill(r, OPTIMIZER "weight_decay", "weight_decay");
    ok &= fill_with(r, OPTIMIZER "betas", json_array_get(betas, 0), "adam_beta1");
    ok &= fill_with(r, OPTIMIZER "betas", json_array_get(betas, 1), "adam_beta2");
    return ok;
}

/* A scheduler that has a peak of its own overrides the optimizer's rate. */
static bool resolve_peak_rate(Resolution *r, bool decays)
{
    const json_t *optimizers = value_of(r, OPTIMIZER "lr");

    if (decays)
        fall_back(r, SCHEDULER "warmup_max_lr", "learning_rate", json_real(DEFAULT_RATE));
    if (!fill(r, SCHEDULER "warmup_max_lr", "learning_rate"))
        return false;
    if (optimizers && !json_equal(optimizers, json_object_get(r->args, "learning_rate")))
        deepspeed_note(&r->config, OPTIMIZER "lr has no effect: the scheduler's warmup_max_lr, %g, is the peak rate",
                       json_get_number(r->args, "learning_rate"));
    return true;
}

static bool resolve_warmup(Resolution *r)
{
    double steps = json_get_number(r->stated, "warmup_steps");
    bool by_ratio = json_get_number(r->stated, "warmup_ratio") > 0 || (steps > 0 && steps < 1);

    if (by_ratio && value_of(r, SCHEDULER "warmup_num_steps"))
        return deepspeed_refuse(&r->config, SCHEDULER "warmup_num_steps",
                                "args.%s gives the warm-up too; make this \"auto\", or drop the argument",
                                steps > 0 ? "warmup_steps" : "warmup_ratio");
    if (!by_ratio)
        fall_back(r, SCHEDULER "warmup_num_steps", "warmup_steps", json_integer(DEFAULT_WARMUP_STEPS));
    return fill(r, SCHEDULER "warmup_num_steps", "warmup_steps");
}

static bool resolve_scheduler(Resolution *r)
{
    const char *type = json_string_value(value_of(r, "scheduler.type"));
    const char *stated = json_get_string(r->stated, "lr_scheduler_type");
    bool decays = value_is(r, "scheduler.type", "WarmupDecayLR"),
         cosine = value_is(r, "scheduler.type", "WarmupCosineLR");
    const char *shape = decays ? "linear" : cosine ? "cosine" : "constant_with_warmup";
    const struct {
        const char *key;
        bool applies;
    } parameters[] = {
        {SCHEDULER "warmup_type", true},      {SCHEDULER "total_num_steps", decays || cosine},
        {SCHEDULER "warmup_min_lr", !cosine}, {SCHEDULER "warmup_min_ratio", cosine},
        {SCHEDULER "cos_min_ratio", cosine},
    };

    if (!type)
        return true;
    if (stated && !g_str_has_prefix(shape, stated) &&
        !(g_str_equal(stated, "linear") && arguments_are_a_dump(r->config.document)))
        return deepspeed_refuse(&r->config, "scheduler.type",
                                "%s disagrees with args.lr_scheduler_type, which is %s; drop one of them", type,
                                stated);
    if (cosine && has_key(r, SCHEDULER "warmup_max_lr"))
        return deepspeed_refuse(&r->config, SCHEDULER "warmup_max_lr", "%s peaks at the optimizer's lr", type);
    for (size_t i = 0; i < G_N_ELEMENTS(parameters); i++) {
        if (!parameters[i].applies && has_key(r, parameters[i].key))
            return deepspeed_refuse(&r->config, parameters[i].key, "%s has no such parameter", type);
        derive(r, parameters[i].key);
    }
    derive(r, "scheduler.type");
    json_object_set_new(r->args, "lr_scheduler_type", json_string(shape));
    return resolve_peak_rate(r, decays) && resolve_warmup(r);
}

static bool resolve_loss_scale(Resolution *r)
{
    static const char *const dynamic[] = {"fp16.initial_scale_power", "fp16.loss_scale_window", "fp16.hysteresis",
                                          "fp16.consecutive_hysteresis", "fp16.min_loss_scale"};
    double fixed = json_number_value(value_of(r, "fp16.loss_scale"));

    derive(r, "fp16.loss_scale");
    for (size_t i = 0; !fixed && i < G_N_ELEMENTS(dynamic); i++)
        derive(r, dynamic[i]);
    return !fixed || fixed >= LEAST_LOSS_SCALE ||
           deepspeed_refuse(&r->config, "fp16.loss_scale", "expected 0, which is dynamic, or at least %g",
                            LEAST_LOSS_SCALE);
}

static bool resolve_precision(Resolution *r)
{
    if (!fill(r, "bf16.enabled", "bf16") || !fill(r, "fp16.enabled", "fp16"))
        return false;

    bool bf16 = json_get_bool(r->args, "bf16"), fp16 = json_get_bool(r->args, "fp16");
    if (bf16 && fp16) {
        bool asks_for_fp16 = json_get_bool(r->stated, "fp16");

        if (asks_for_fp16 && json_get_bool(r->stated, "bf16"))
            return true; /* for the rules of the arguments to refuse */
        if (asks_for_fp16 || !value_of(r, "bf16.enabled"))
            return deepspeed_refuse(&r->config, asks_for_fp16 ? "bf16.enabled" : "fp16.enabled",
                                    "this disagrees with args.%s; choose one precision",
                                    asks_for_fp16 ? "fp16" : "bf16");
        deepspeed_note(&r->config, "bf16 and fp16 are both enabled; bf16 counts");
        json_object_set_new(r->args, "fp16", json_false());
        return true;
    }
    if (fp16)
        return resolve_loss_scale(r);
    return bf16 || !json_is_true(value_of(r, "amp.enabled")) || fill(r, "amp.enabled", "bf16");
}

static int64_t zero_stage(const Resolution *r)
{
    return json_integer_value(value_of(r, ZERO "stage"));
}

static void resolve_offload(Resolution *r, const char *key, const char *old_key, int64_t least_stage)
{
    g_autofree char *device = g_strconcat(key, ".device", NULL);

    if (!value_is(r, device, "cpu") && !json_is_true(value_of(r, old_key)))
        return;
    if (zero_stage(r) >= least_stage)
        json_object_set_new(r->derived, key, json_true());
    else
        deepspeed_note(&r->config, "%s has no effect below stage %" PRId64 ", as in DeepSpeed", key, least_stage);
}

static void note_inert_keys(const DeepspeedConfig *config)
{
    if (config->inert->len == 0)
        return;
    g_ptr_array_add(config->inert, NULL);

    g_autofree char *keys = g_strjoinv(", ", (char **)config->inert->pdata);
    deepspeed_note(config, "%s %s no effect in Spin", keys, config->inert->len > 2 ? "have" : "has");
}

static bool resolve(Resolution *r, int64_t ranks)
{
    json_object_set_new(r->derived, ZERO "stage", json_sprintf("%" PRId64, zero_stage(r)));
    resolve_offload(r, ZERO "offload_optimizer", ZERO "cpu_offload", 1);
    resolve_offload(r, ZERO "offload_param", ZERO "cpu_offload_param", 3);
    note_inert_keys(&r->config);

    bool ok = !is_sound(r->config.document, "spec.ranks") || resolve_batch(r, ranks);
    ok &= resolve_optimizer(r);
    ok &= resolve_scheduler(r);
    ok &= resolve_precision(r);
    ok &= fill(r, "gradient_clipping", "max_grad_norm");
    ok &= fill(r, "dataloader_drop_last", "dataloader_drop_last");
    return ok;
}

bool deepspeed_resolve(const Document *document, const SyncSet *set, json_t *train)
{
    json_t *args = json_object_get(train, "args"), *value;
    json_t *beside = set->train->deepspeed, *among = set->train->args.deepspeed;
    g_autoptr(json_t) stated = json_object();
    const char *name;

    if (!beside && !among)
        return true;
    if (beside && among)
        return REFUSE(document, "spec.train.args.deepspeed", "spec.train.deepspeed is the same setting; keep one");
    json_object_foreach (args, name, value)
        if (argument_is_stated(document, name))
            json_object_set(stated, name, value);

    Resolution r = {.args = args, .derived = json_object_get(train, "ds_config"), .stated = stated};
    bool resolved =
        deepspeed_config_read(&r.config, document, beside ? "spec.train.deepspeed" : "spec.train.args.deepspeed",
                              beside ?: among) &&
        resolve(&r, set->ranks.max);

    deepspeed_config_clear(&r.config);
    json_object_del(train, "deepspeed");
    json_object_del(args, "deepspeed");
    return resolved;
}
