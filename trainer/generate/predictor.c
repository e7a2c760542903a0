#include "trainer/generate/predictor.h"

#include <math.h>

#include "trainer/ops/inference.h"

/* A causal model reads its prompt in pieces, so that only the cache grows with it. */
#define PIECE_TOKENS 256

enum {
    TEXT,
    ANSWER,
};

/* On the device. Each array has room for the longer sequence. */
enum {
    IDS,
    ANSWER_IDS,
    TYPES,
    ROW_OF, /* all zero */
    POSITIONS,
    STARTS,
    N_ARRAYS,
};

/* A pair for the added tokens and one for all so far, of each sequence. */
#define N_STARTS 8

struct Predictor {
    const Model *model;
    Prompt prompt;
    Tape *tape;
    Batch batch;
    Inference inference;
    size_t cache_bytes;
    int64_t array_length;
    int32_t *arrays;
    float *logits;
};

static bool is_causal(const Predictor *p)
{
    return p->model->family->kind->is_causal;
}

static void run_pass(Predictor *p)
{
    p->inference.cache_bytes = 0;
    model_run(p->model, head_last_logits, p->tape, &p->batch, (Pass){.inference = &p->inference});
}

Predictor *predictor_new(Model *model, Prompt prompt, int32_t most_added)
{
    Predictor *p = g_new(Predictor, 1);

    *p = (Predictor){model, prompt};

    int at_once = is_causal(p) ? MIN(prompt.count, PIECE_TOKENS) : prompt.count;
    int longest_text = prompt.count + (is_causal(p) ? most_added : 0), longest_answer = 1 + most_added;

    p->array_length = round_up(MAX(MAX(longest_text, longest_answer), N_STARTS), MATRIX_ALIGNMENT / sizeof(int32_t));
    p->inference.sequences[TEXT] = (Sequence){&p->batch.rows, {.count = 1, .longest = longest_text}};
    p->inference.sequences[ANSWER] = (Sequence){&p->batch.answer_rows, {.count = 1, .longest = longest_answer}};
    p->batch.rows = (Rows){.count = 1, .longest = at_once, .tokens = at_once};
    p->batch.answer_rows = (Rows){.count = 1, .longest = 1, .tokens = 1};
    p->tape = tape_new(TYPE_F32, at_once);
    run_pass(p);
    p->cache_bytes = p->inference.cache_bytes;
    p->logits = g_new(float, predictor_choices(p));
    return p;
}

const Tape *predictor_tape(const Predictor *predictor)
{
    return predictor->tape;
}

int32_t predictor_choices(const Predictor *predictor)
{
    return (int32_t)predictor->inference.logits.columns;
}

static size_t own_bytes(const Predictor *p)
{
    return p->cache_bytes + N_ARRAYS * p->array_length * sizeof(int32_t);
}

static int32_t *array(const Predictor *p, int which)
{
    return p->arrays + which * p->array_length;
}

static void upload(const Predictor *p, int which, const int32_t *values, int64_t count)
{
    p->tape->device->upload(p->tape->device, array(p, which), values, count * sizeof(int32_t));
}

bool predictor_attach(Predictor *p, Device *device, GError **error)
{
    if (!tape_attach(p->tape, device, error) || !(p->inference.cache = device->allocate(device, own_bytes(p), error)))
        return false;

    g_autofree int32_t *positions = g_new(int32_t, p->array_length);

    for (int32_t i = 0; i < p->array_length; i++)
        positions[i] = i;
    p->arrays = (int32_t *)(p->inference.cache + p->cache_bytes);
    upload(p, POSITIONS, positions, p->array_length);
    if (p->prompt.types)
        upload(p, TYPES, p->prompt.types, p->prompt.count);
    p->batch.ids = array(p, IDS);
    p->batch.answer_ids = array(p, ANSWER_IDS);
    p->batch.types = array(p, TYPES);
    return true;
}

void predictor_free(Predictor *p)
{
    if (p->inference.cache)
        p->tape->device->release(p->tape->device, p->inference.cache, own_bytes(p));
    tape_free(p->tape);
    g_free(p->logits);
    g_free(p);
}

static void extend(Predictor *p, int which, const int32_t *ids, int32_t count, int32_t *starts)
{
    Rows *added = which == TEXT ? &p->batch.rows : &p->batch.answer_rows;
    Rows *so_far = &p->inference.sequences[which].so_far;
    int first_start = which * N_STARTS / 2;

    g_assert(so_far->tokens + count <= so_far->longest);
    if (count > 0)
        upload(p, which == TEXT ? IDS : ANSWER_IDS, ids, count);
    added->row_of = so_far->row_of = array(p, ROW_OF);
    so_far->positions = array(p, POSITIONS);
    added->positions = so_far->positions + so_far->tokens;
    added->starts = array(p, STARTS) + first_start;
    so_far->starts = added->starts + 2;
    added->tokens = count;
    so_far->tokens += count;
    starts[first_start + 1] = count;
    starts[first_start + 3] = (int32_t)so_far->tokens;
}

/* `answer` is one token, or NULL. */
static void read_tokens(Predictor *p, const int32_t *ids, int32_t count, const int32_t *answer)
{
    int32_t starts[N_STARTS] = {0};

    extend(p, TEXT, ids, count, starts);
    extend(p, ANSWER, answer, answer != NULL, starts);
    upload(p, STARTS, starts, N_STARTS);
    run_pass(p);
}

static const float *fetch_logits(Predictor *p, GError **error)
{
    Device *device = p->tape->device;

    device->download(device, p->logits, p->inference.logits.data, predictor_choices(p) * sizeof(float));
    if (!device->check(device, error))
        return NULL;
    for (int32_t i = 0; i < predictor_choices(p); i++) {
        if (!isfinite(p->logits[i])) {
            fail(error, SPIN_ERROR_INPUT, "the model gives a logit of %g; its weights are damaged or have diverged",
                 p->logits[i]);
            return NULL;
        }
    }
    return p->logits;
}

const float *predictor_read_prompt(Predictor *p, int32_t decoder_start, GError **error)
{
    /* A classifier's answer is the place of the first token. */
    int32_t answer = p->model->family->kind->is_encoder_decoder ? decoder_start : 0;
    int32_t at_once = (int32_t)p->tape->token_capacity;

    for (int32_t at = 0; at < p->prompt.count; at += at_once)
        read_tokens(p, p->prompt.ids + at, MIN(at_once, p->prompt.count - at), is_causal(p) ? NULL : &answer);
    return fetch_logits(p, error);
}

const float *predictor_read_token(Predictor *p, int32_t id, GError **error)
{
    if (is_causal(p))
        read_tokens(p, &id, 1, NULL);
    else
        read_tokens(p, NULL, 0, &id);
    return fetch_logits(p, error);
}
