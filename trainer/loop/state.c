#include "trainer/loop/state.h"

#include "syncset/base/codec.h"

static CODEC(cursor_codec, Cursor, MEMBERS(REQUIRED(Cursor, epoch), REQUIRED(Cursor, rows, .key = "epoch_rows")));

static CODEC(epoch_sums_codec, EpochSums,
             MEMBERS(REQUIRED(EpochSums, epoch), REQUIRED(EpochSums, steps), REQUIRED(EpochSums, loss),
                     REQUIRED(EpochSums, seconds)));

static CODEC(loss_scaler_codec, LossScaler,
             MEMBERS(REQUIRED(LossScaler, scale), REQUIRED(LossScaler, hysteresis), REQUIRED(LossScaler, clean_steps)));

static CODEC(early_stopping_codec, EarlyStopping,
             MEMBERS(REQUIRED(EarlyStopping, rule), REQUIRED(EarlyStopping, step), REQUIRED(EarlyStopping, best),
                     REQUIRED(EarlyStopping, without_gain)));

#define PREFERENCE(metric, name) REQUIRED(PreferenceScore, of[metric], .key = (name))

static CODEC(preference_codec, PreferenceScore,
             MEMBERS(PREFERENCE(REWARDS_CHOSEN, "rewards/chosen"), PREFERENCE(REWARDS_REJECTED, "rewards/rejected"),
                     PREFERENCE(REWARDS_ACCURACIES, "rewards/accuracies"),
                     PREFERENCE(REWARDS_MARGINS, "rewards/margins"), PREFERENCE(LOGPS_CHOSEN, "logps/chosen"),
                     PREFERENCE(LOGPS_REJECTED, "logps/rejected")));

static bool check(const void *value, GError **error)
{
    const TrainState *s = value;

    return (s->step >= 0 && s->updates >= 0 && s->cursor.epoch >= 0 && s->cursor.rows >= 0 && s->unlogged_steps >= 0 &&
            s->scaler.scale >= 0) ||
           fail(error, SPIN_ERROR_INPUT, "it has a negative count or scale");
}

static CODEC(state_codec, TrainState,
             MEMBERS(REQUIRED(TrainState, step), REQUIRED(TrainState, updates),
                     EMBEDDED(TrainState, cursor, &cursor_codec), REQUIRED(TrainState, warmup_steps),
                     REQUIRED(TrainState, warmup_ratio), REQUIRED(TrainState, unlogged_loss),
                     REQUIRED(TrainState, unlogged_steps), REQUIRED(TrainState, evaluation_due),
                     REQUIRED(TrainState, epoch_sums, .of = &epoch_sums_codec),
                     DEFAULTED(TrainState, unlogged_preference, .of = &preference_codec),
                     DEFAULTED(TrainState, scaler, .key = "loss_scaler", .of = &loss_scaler_codec),
                     DEFAULTED(TrainState, early_stopping, .of = &early_stopping_codec)),
             .check = check);

json_t *state_to_json(const TrainState *state)
{
    return codec_encode(&state_codec, state);
}

bool state_from_json(TrainState *state, const json_t *json, GError **error)
{
    if (codec_decode_into(&state_codec, json, state, error))
        return true;
    g_prefix_error(error, "the engine's state cannot be read: ");
    return false;
}
