#include "trainer/inference/generator.h"

/* Texts in a pass. More make a CPU no faster. */
#define BATCH_SIZE 128
#define GPU_BATCH_SIZE 256
/* The cache may take this, or a byte for each of the model's numbers if that is more. One text always fits. */
#define CACHE_BUDGET_BYTES (INT64_C(1) << 30)

struct Generator {
    PlacedModel placed;
    int batch_size;
    Predictor *predictor; /* or NULL */
    PredictorSize size;
};

Generator *generator_new(PlacedModel placed, int batch_size)
{
    return NEW(Generator, placed, batch_size);
}

void generator_free(Generator *generator)
{
    g_clear_pointer(&generator->predictor, predictor_free);
    g_free(generator);
}

/* Sizing. */

static bool is_causal(const Generator *g)
{
    return g->placed.model->kind->is_causal;
}

static int64_t cache_budget(const Model *model)
{
    int64_t numbers = 0;

    for (size_t i = 0; i < model->weights->len; i++)
        numbers += weight_elements(model_weight(model, i));
    return MAX(CACHE_BUDGET_BYTES, numbers);
}

/* Takes the size of one slot. Places in the cache are 32 bits wide. */
static int slots_for(const Generator *g, PredictorSize size, size_t texts)
{
    int64_t usual = device_is_host(g->placed.device) ? BATCH_SIZE : GPU_BATCH_SIZE;
    int64_t affordable = cache_budget(g->placed.model) / (int64_t)MAX(predictor_cache_bytes(&g->placed, size), 1);
    int64_t slots = g->batch_size ?: CLAMP(affordable, 1, usual);

    return (int)MIN(MIN(slots, (int64_t)texts), INT32_MAX / MAX(size.text, size.answer));
}

/* Unless the batch size is the user's, a device that is short of memory takes fewer texts at once. */
static bool make_room(Generator *g, PredictorSize size, GError **error)
{
    if (g->predictor && g->size.slots >= size.slots && g->size.text >= size.text && g->size.answer >= size.answer)
        return true;
    g_clear_pointer(&g->predictor, predictor_free);
    for (g->size = size;; g->size.slots /= 2) {
        bool may_shrink = !g->batch_size && g->size.slots > 1;

        g->predictor = predictor_new(&g->placed, g->size, may_shrink ? NULL : error);
        if (g->predictor || !may_shrink)
            return g->predictor != NULL;
    }
}

static bool run_step(Generator *g, GError **error)
{
    if (predictor_step(g->predictor, error))
        return true;
    g_clear_pointer(&g->predictor, predictor_free);
    return false;
}

/* Texts. */

/* What a slot is writing, if it has a `row`. */
typedef struct {
    Completion *row;
    TokenSampler *sampler;
    int32_t chosen; /* in the last pass; or UNSET */
} Writer;

/* One call of generator_complete(). */
typedef struct {
    Generator *generator;
    const GenerationSettings *settings;
    PassWatcher watcher;
    Completion **rows; /* longest first */
    size_t count, admitted, done;
    bool is_interrupted;
} Queue;

/* The last token that a model writes is never read. */
static PredictorSize size_for(const Generator *g, const Completion *row)
{
    return is_causal(g) ? (PredictorSize){1, row->prompt.count + row->most_tokens - 1}
                        : (PredictorSize){1, row->prompt.count, row->most_tokens};
}

static int longest_first(const void *left, const void *right)
{
    const Completion *a = *(Completion *const *)left, *b = *(Completion *const *)right;

    return (b->prompt.count + b->most_tokens) - (a->prompt.count + a->most_tokens) ?: (a > b) - (a < b);
}

/* Returns the end of the next rows that share a cache. Those half as long wait, if smaller slots would hold more. */
static size_t next_group(const Queue *q, PredictorSize *size)
{
    const Generator *g = q->generator;
    PredictorSize first = *size = size_for(g, q->rows[q->admitted]);
    bool is_cramped = slots_for(g, first, q->count) < slots_for(g, (PredictorSize){1, 1, 1}, q->count);
    size_t end = q->admitted + 1;

    for (; end < q->count; end++) {
        PredictorSize next = size_for(g, q->rows[end]);

        if (is_cramped && 2 * (next.text + next.answer) <= first.text + first.answer)
            break;
        size->text = MAX(size->text, next.text);
        size->answer = MAX(size->answer, next.answer);
    }
    size->slots = slots_for(g, *size, end - q->admitted);
    /* A conversation comes again, a little longer each time, and keeps its cache for as long as it fits. */
    if (q->count == 1 && is_causal(g))
        size->text = 1 << g_bit_storage(size->text - 1);
    return end;
}

static void admit_rows(Queue *q, size_t end, Writer *writers)
{
    const Generator *g = q->generator;
    int32_t start = (int32_t)q->settings->first_token;

    for (int slot;
         q->admitted < end && (slot = predictor_admit(g->predictor, q->rows[q->admitted]->prompt, start)) != UNSET;) {
        Completion *row = q->rows[q->admitted++];
        Prompt seen = is_causal(g) ? row->prompt : (Prompt){&start, 1};

        row->cached_tokens = predictor_read_tokens(g->predictor, slot);
        writers[slot] =
            (Writer){row, token_sampler_new(q->settings->choice, predictor_choices(g->predictor), row->number)};
        for (int32_t i = 0; i < seen.count; i++)
            token_sampler_note(writers[slot].sampler, seen.ids[i]);
    }
}

static void end_writer(Predictor *predictor, Writer *writers, int slot)
{
    if (predictor)
        predictor_release(predictor, slot);
    token_sampler_free(writers[slot].sampler);
    writers[slot] = (Writer){0};
}

static void write_tokens(Queue *q, Writer *writers)
{
    Predictor *predictor = q->generator->predictor;
    int slots = q->generator->size.slots;

#pragma omp parallel for schedule(dynamic) if (slots > 1)
    for (int slot = 0; slot < slots; slot++) {
        float *logits = writers[slot].row ? predictor_logits(predictor, slot) : NULL;

        writers[slot].chosen = logits ? token_sampler_next(writers[slot].sampler, logits) : UNSET;
    }
    for (int slot = 0; slot < slots; slot++) {
        Completion *row = writers[slot].row;
        int32_t id = writers[slot].chosen;

        if (id == UNSET)
            continue;
        g_array_append_val(row->ids, id);

        bool is_end = generation_is_end_token(q->settings, id);
        if (is_end || (int32_t)row->ids->len == row->most_tokens) {
            row->finish = is_end ? FINISH_END_TOKEN : FINISH_LENGTH;
            end_writer(predictor, writers, slot);
            q->done++;
        } else {
            predictor_feed(predictor, slot, id);
        }
    }
}

static bool complete_group(Queue *q, GError **error)
{
    Generator *g = q->generator;
    PredictorSize size;
    size_t end = next_group(q, &size);

    if (!make_room(g, size, error))
        return false;

    g_autofree Writer *writers = g_new0(Writer, g->size.slots);

    while (q->done < end && !q->is_interrupted) {
        admit_rows(q, end, writers);
        if (!run_step(g, error))
            break;
        write_tokens(q, writers);
        q->is_interrupted = q->watcher.goes_on && !q->watcher.goes_on(q->watcher.context, q->done);
    }
    for (int slot = 0; slot < g->size.slots; slot++)
        if (writers[slot].row)
            end_writer(g->predictor, writers, slot);
    return g->predictor != NULL;
}

bool generator_complete(Generator *generator, const GenerationSettings *settings, Completion *rows, size_t count,
                        PassWatcher watcher, GError **error)
{
    g_autofree Completion **order = g_new(Completion *, MAX(count, 1));
    Queue queue = {generator, settings, watcher, order, count};

    for (size_t i = 0; i < count; i++) {
        order[i] = &rows[i];
        rows[i].finish = FINISH_INTERRUPTED;
    }
    qsort(order, count, sizeof(Completion *), longest_first);
    while (queue.done < count && !queue.is_interrupted)
        if (!complete_group(&queue, error))
            return false;
    return true;
}

/* Labels. */

/* Rows lie end to end in a pass, so their order costs nothing. */
bool generator_classify(Generator *g, const Prompt *prompts, size_t count, LogitsTaker take, void *context,
                        GError **error)
{
    PredictorSize size = {1, 1, 1};

    for (size_t i = 0; i < count; i++)
        size.text = MAX(size.text, prompts[i].count);
    size.slots = slots_for(g, size, MAX(count, 1));
    if (!make_room(g, size, error))
        return false;

    g_autofree int *slots = g_new(int, g->size.slots);

    for (size_t done = 0; done < count;) {
        size_t admitted = 0;

        for (int slot;
             done + admitted < count && (slot = predictor_admit(g->predictor, prompts[done + admitted], 0)) != UNSET;)
            slots[admitted++] = slot;
        if (!run_step(g, error))
            return false;
        for (size_t i = 0; i < admitted; i++) {
            take(context, done++, predictor_logits(g->predictor, slots[i]), predictor_choices(g->predictor));
            predictor_release(g->predictor, slots[i]);
        }
    }
    return true;
}
