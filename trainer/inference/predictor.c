#include "trainer/inference/predictor.h"

#include <math.h>

#include "trainer/ops/inference.h"

/* Enough for a pass's matmuls to run at full speed. A causal model reads a longer prompt in pieces. */
#define PASS_TOKENS 512
#define GPU_PASS_TOKENS 4096
/* Where each new shape of a matmul costs time, passes are padded to a multiple of this. */
#define PADDED_TOKENS 16
/* Fewer tokens are quicker to compute again than to copy from another slot. */
#define FEWEST_COPIED_TOKENS 8

typedef enum {
    SIDE_TEXT,
    SIDE_ANSWER, /* One token a row. For a causal model or a classifier, its id is the place of a token of the text. */
    N_SIDES,
} Side;

/* The arrays of a side. */
typedef enum {
    IDS,
    TYPES,
    ROW_OF,
    POSITIONS,
    POSITION_IDS,
    PLACES,
    STARTS,
    KEY_STARTS,
    KEY_ENDS,
    TEXT_ENDS,
    N_ARRAYS,
} Array;

typedef struct {
    bool is_busy;
    GArray *text; /* of int32_t */
    int32_t type_zero;
    bool is_long;          /* The cache has its tokens as those of a long text. */
    int32_t read[N_SIDES]; /* tokens that passes have brought */
    int32_t next_answer;   /* the token that a decoder reads next */
    int row;               /* in the last pass */
} Slot;

struct Predictor {
    PlacedModel placed;
    const ModelKind *kind;
    PredictorSize size;
    int64_t token_multiple;
    Tape *tape;
    Batch batch;
    Inference inference;
    size_t cache_bytes;

    int64_t array_length;
    int32_t *on_host, *on_device; /* all the arrays, which travel as one */
    float *logits;                /* A copy, unless the device is the host. */

    Slot *slots;
    GArray *busy;   /* of int: slots, in the order of their admission */
    GArray *copies; /* of CacheCopy, for the next pass */
};

/* Measuring. */

static Rows *rows_of(Predictor *p, Side side)
{
    return side == SIDE_TEXT ? &p->batch.rows : &p->batch.answer_rows;
}

static int32_t slot_tokens(const Predictor *p, Side side)
{
    return side == SIDE_TEXT ? p->size.text : p->size.answer;
}

static bool run_pass(Predictor *p, GError **error)
{
    Pass pass = {.inference = &p->inference};

    p->inference.cache_bytes = 0;
    if (p->placed.run && p->tape->device)
        return p->placed.run(p->placed.context, head_answer_logits, p->tape, &p->batch, pass, error);
    model_run(p->placed.model, head_answer_logits, p->tape, &p->batch, pass);
    return true;
}

static void measure(Predictor *p, const PlacedModel *placed, PredictorSize size)
{
    const Device *device = placed->device;
    const ModelKind *kind = placed->model->kind;
    bool on_gpu = device && !device_is_host(device), pads = device && device->plans_shapes[placed->compute_type];
    int64_t tokens = MIN(on_gpu ? GPU_PASS_TOKENS : PASS_TOKENS, (int64_t)size.slots * size.text);

    *p = (Predictor){*placed, kind, size, pads ? PADDED_TOKENS : 1};
    tokens = round_up(MAX(MAX(tokens, size.slots), kind->is_causal ? 0 : size.text), p->token_multiple);
    p->tape = tape_new(placed->compute_type, tokens);
    p->tape->answer_capacity = round_up(size.slots, p->token_multiple);
    p->tape->on_gpu = on_gpu;
    p->batch.rows = (Rows){.longest = (int)MIN(tokens, size.text), .tokens = tokens};
    p->batch.answer_rows = (Rows){.longest = 1, .tokens = p->tape->answer_capacity};
    for (Side side = 0; side < (kind->is_encoder_decoder ? N_SIDES : kind->is_causal); side++)
        p->inference.sequences[side] =
            (Sequence){rows_of(p, side), .so_far = {.longest = slot_tokens(p, side),
                                                    .tokens = (int64_t)size.slots * slot_tokens(p, side)}};
    run_pass(p, NULL);
    p->cache_bytes = p->inference.cache_bytes;
}

Tape *predictor_measure(const Model *model, NumberType compute_type)
{
    Predictor p;

    measure(&p, &(PlacedModel){model, .compute_type = compute_type}, (PredictorSize){1, 1, 1});
    p.tape->pass = (Pass){0};
    return p.tape;
}

size_t predictor_cache_bytes(const PlacedModel *placed, PredictorSize size)
{
    Predictor p;

    measure(&p, placed, size);
    tape_free(p.tape);
    return p.cache_bytes;
}

/* Memory. */

static int64_t array_offset(const Predictor *p, Side side, Array array)
{
    return (side * N_ARRAYS + array) * p->array_length;
}

static size_t arrays_bytes(const Predictor *p)
{
    return array_offset(p, N_SIDES, 0) * sizeof(int32_t);
}

static int32_t *on_host(const Predictor *p, Side side, Array array)
{
    return p->on_host + array_offset(p, side, array);
}

static const int32_t *on_device(const Predictor *p, Side side, Array array)
{
    return p->on_device + array_offset(p, side, array);
}

static void point_at_arrays(Predictor *p)
{
    for (Side side = 0; side < N_SIDES; side++) {
        Rows *rows = rows_of(p, side);
        Sequence *sequence = &p->inference.sequences[side];

        rows->starts = on_device(p, side, STARTS);
        rows->row_of = on_device(p, side, ROW_OF);
        rows->positions = on_device(p, side, POSITIONS);
        sequence->places = on_device(p, side, PLACES);
        sequence->so_far.starts = on_device(p, side, KEY_STARTS);
        sequence->so_far.ends = on_device(p, side, KEY_ENDS);
        sequence->text_ends = on_device(p, side, TEXT_ENDS);
    }
    p->batch.ids = on_device(p, SIDE_TEXT, IDS);
    p->batch.types = on_device(p, SIDE_TEXT, TYPES);
    p->batch.position_ids = on_device(p, SIDE_TEXT, POSITION_IDS);
    p->batch.targets = p->batch.answer_ids = on_device(p, SIDE_ANSWER, IDS);
}

Predictor *predictor_new(const PlacedModel *placed, PredictorSize size, GError **error)
{
    g_autoptr(Predictor) p = g_new(Predictor, 1);
    Device *device = placed->device;

    measure(p, placed, size);
    p->slots = g_new0(Slot, size.slots);
    for (int i = 0; i < size.slots; i++)
        p->slots[i].text = g_array_new(false, false, sizeof(int32_t));
    p->busy = g_array_new(false, false, sizeof(int));
    p->copies = g_array_new(false, false, sizeof(CacheCopy));
    p->array_length = round_up(p->tape->token_capacity + 1, MATRIX_ALIGNMENT / sizeof(int32_t));
    p->on_host = g_malloc0(arrays_bytes(p));
    if (!tape_attach(p->tape, device, error) ||
        !(p->inference.cache = device->allocate(device, p->cache_bytes + arrays_bytes(p), error)))
        return NULL;
    p->on_device = (int32_t *)(p->inference.cache + p->cache_bytes);
    p->logits = device_is_host(device) ? NULL : g_new(float, size.slots * p->inference.logits.stride);
    point_at_arrays(p);
    return g_steal_pointer(&p);
}

void predictor_free(Predictor *p)
{
    if (p->inference.cache)
        p->placed.device->release(p->placed.device, p->inference.cache, p->cache_bytes + arrays_bytes(p));
    for (int i = 0; i < p->size.slots; i++)
        g_array_unref(p->slots[i].text);
    tape_free(p->tape);
    g_array_unref(p->busy);
    g_array_unref(p->copies);
    g_free(p->slots);
    g_free(p->on_host);
    g_free(p->logits);
    g_free(p);
}

int32_t predictor_choices(const Predictor *predictor)
{
    return (int32_t)predictor->inference.logits.columns;
}

/* Slots. */

static Slot *busy_slot(const Predictor *p, guint row)
{
    return &p->slots[g_array_index(p->busy, int, row)];
}

static int32_t unread_tokens(const Slot *slot)
{
    return (int32_t)slot->text->len - slot->read[SIDE_TEXT];
}

static int32_t cache_start(const Predictor *p, const Slot *slot, Side side)
{
    return (int32_t)(slot - p->slots) * slot_tokens(p, side);
}

static bool is_long(const Predictor *p, int64_t tokens)
{
    return p->placed.model->longest_short_text && tokens > p->placed.model->longest_short_text;
}

/* A prompt's last token is always read, for its logits. */
static int32_t shared_tokens(const Predictor *p, const Slot *slot, Prompt prompt)
{
    bool may_share = p->kind->is_causal && slot->is_long == is_long(p, prompt.count);
    int32_t most = may_share ? MIN((int32_t)slot->text->len, prompt.count - 1) : 0, count = 0;

    while (count < most && g_array_index(slot->text, int32_t, count) == prompt.ids[count])
        count++;
    return count;
}

/* Of the busy or of the free slots, of which there may be none. */
static Slot *most_alike(const Predictor *p, Prompt prompt, bool is_busy, int32_t *shared)
{
    Slot *best = NULL;

    *shared = UNSET;
    for (Slot *slot = p->slots; slot < p->slots + p->size.slots; slot++) {
        int32_t count = slot->is_busy == is_busy ? shared_tokens(p, slot, prompt) : UNSET;

        if (count > *shared) {
            best = slot;
            *shared = count;
        }
    }
    return best;
}

/* So the next pass reads all that is unread, except perhaps of the last slot to be admitted. */
static bool next_pass_has_room(const Predictor *p, Prompt prompt)
{
    int64_t tokens = p->kind->is_causal ? 1 : prompt.count;

    for (guint row = 0; row < p->busy->len; row++)
        tokens += unread_tokens(busy_slot(p, row));
    return (int)p->busy->len < p->size.slots && tokens <= p->tape->token_capacity;
}

int predictor_admit(Predictor *p, Prompt prompt, int32_t decoder_start)
{
    g_assert(prompt.count > 0 && prompt.count <= p->size.text);
    if (!next_pass_has_room(p, prompt))
        return UNSET;

    /* Only a busy slot is copied from, since a free one may be given away before the pass. */
    int32_t kept, offered;
    Slot *slot = most_alike(p, prompt, false, &kept), *source = most_alike(p, prompt, true, &offered);
    int index = (int)(slot - p->slots);

    if (offered >= kept + FEWEST_COPIED_TOKENS) {
        CacheCopy copy = {cache_start(p, source, SIDE_TEXT) + kept, cache_start(p, slot, SIDE_TEXT) + kept,
                          offered - kept};

        g_array_append_val(p->copies, copy);
        kept = offered;
    }
    *slot = (Slot){true,         g_array_set_size(slot->text, 0), prompt.type_zero, is_long(p, prompt.count), {kept},
                   decoder_start};
    g_array_append_vals(slot->text, prompt.ids, prompt.count);
    g_array_append_val(p->busy, index);
    return index;
}

int32_t predictor_read_tokens(const Predictor *p, int slot)
{
    return p->slots[slot].read[SIDE_TEXT];
}

void predictor_feed(Predictor *p, int slot, int32_t id)
{
    Slot *fed = &p->slots[slot];

    if (!p->kind->is_causal) {
        fed->next_answer = id;
        return;
    }
    g_array_append_val(fed->text, id);
    if (!fed->is_long && is_long(p, fed->text->len)) {
        fed->is_long = true;
        fed->read[SIDE_TEXT] = 0;
    }
}

void predictor_release(Predictor *p, int slot)
{
    guint row = 0;

    while (g_array_index(p->busy, int, row) != slot)
        row++;
    g_array_remove_index(p->busy, row);
    g_array_set_size(p->slots[slot].text, p->slots[slot].read[SIDE_TEXT]);
    p->slots[slot].is_busy = false;
}

/* Passes. */

static void add_row(Predictor *p, Side side, Slot *slot, const int32_t *ids, int32_t count)
{
    Rows *rows = rows_of(p, side);

    for (int32_t i = 0; i < count; i++, rows->tokens++) {
        int32_t position = slot->read[side]++;

        on_host(p, side, IDS)[rows->tokens] = ids[i];
        on_host(p, side, TYPES)[rows->tokens] = position >= slot->type_zero;
        on_host(p, side, ROW_OF)[rows->tokens] = rows->count;
        on_host(p, side, POSITIONS)[rows->tokens] = position;
        on_host(p, side, PLACES)[rows->tokens] = cache_start(p, slot, side) + position;
    }
    if (count > 0)
        on_host(p, side, STARTS)[++rows->count] = (int32_t)rows->tokens;
    on_host(p, side, KEY_STARTS)[slot->row] = cache_start(p, slot, side);
    on_host(p, side, KEY_ENDS)[slot->row] = cache_start(p, slot, side) + slot->read[side];
    on_host(p, side, TEXT_ENDS)[slot->row] = cache_start(p, slot, side) + (int32_t)slot->text->len;
}

/* Texts that have grown long are read again, so a causal model's slot leaves a token for each that follows it. */
static void add_slot(Predictor *p, Slot *slot)
{
    int32_t first = (int32_t)p->batch.rows.tokens;
    int32_t following = p->kind->is_causal ? (int32_t)p->busy->len - p->batch.answer_rows.count - 1 : 0;
    int32_t count = (int32_t)MIN(unread_tokens(slot), p->tape->token_capacity - first - following);
    int32_t answer = p->kind->is_causal ? first + count - 1
                     : p->kind->is_classifier
                         ? first + pooled_position(p->placed.model->pooling, (int32_t *)slot->text->data, count)
                         : slot->next_answer;

    slot->row = p->batch.answer_rows.count;
    add_row(p, SIDE_TEXT, slot, (int32_t *)slot->text->data + slot->read[SIDE_TEXT], count);
    add_row(p, SIDE_ANSWER, slot, &answer, 1);
    g_assert(slot->read[SIDE_TEXT] <= p->size.text &&
             (!p->kind->is_encoder_decoder || slot->read[SIDE_ANSWER] <= p->size.answer));
}

static void lay_out(Predictor *p)
{
    memset(p->on_host, 0, arrays_bytes(p));
    for (Side side = 0; side < N_SIDES; side++)
        rows_of(p, side)->tokens = rows_of(p, side)->count = 0;
    for (guint row = 0; row < p->busy->len; row++)
        add_slot(p, busy_slot(p, row));
    number_positions(p->placed.model->first_position, on_host(p, SIDE_TEXT, IDS), on_host(p, SIDE_TEXT, POSITIONS),
                     p->batch.rows.tokens, on_host(p, SIDE_TEXT, POSITION_IDS));
    for (Side side = 0; side < N_SIDES; side++) {
        Rows *rows = rows_of(p, side);

        p->inference.sequences[side].so_far.count = (int)p->busy->len;
        p->inference.sequences[side].n_places = rows->tokens;
        rows->tokens = round_up(rows->tokens, p->token_multiple);
    }
    p->inference.sequences[SIDE_TEXT].copies = (CacheCopy *)p->copies->data;
    p->inference.sequences[SIDE_TEXT].n_copies = (int)p->copies->len;
}

static float *logits_of_row(const Predictor *p, int64_t row)
{
    return (p->logits ?: (float *)p->inference.logits.data) + row * p->inference.logits.stride;
}

static bool check_logits(const Predictor *p, GError **error)
{
    int32_t choices = predictor_choices(p), faults = 0;

#pragma omp parallel for reduction(| : faults) if (p->busy->len > 1)
    for (guint row = 0; row < p->busy->len; row++) {
        const float *logits = logits_of_row(p, row);

#pragma omp simd reduction(| : faults)
        for (int32_t i = 0; i < choices; i++)
            faults |= !(fabsf(logits[i]) <= FLT_MAX);
    }
    return !faults || fail(error, SPIN_ERROR_INPUT,
                           "the model gives a logit that is not finite; its weights are damaged or have diverged%s",
                           p->placed.compute_type == TYPE_F16 ? ", or it needs a wider type than fp16" : "");
}

bool predictor_step(Predictor *p, GError **error)
{
    Device *device = p->placed.device;
    const Matrix *logits = &p->inference.logits;

    lay_out(p);
    device->upload(device, p->on_device, p->on_host, arrays_bytes(p));
    if (!run_pass(p, error))
        return false;
    g_array_set_size(p->copies, 0);
    if (p->logits)
        device->download(device, p->logits, logits->data, p->busy->len * logits->stride * sizeof(float));
    return device->check(device, error) && check_logits(p, error);
}

float *predictor_logits(const Predictor *p, int slot)
{
    return unread_tokens(&p->slots[slot]) > 0 ? NULL : logits_of_row(p, p->slots[slot].row);
}
