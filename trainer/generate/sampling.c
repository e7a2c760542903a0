#include "trainer/generate/sampling.h"

#include <math.h>

typedef struct {
    int32_t id;
    float logit;
} Candidate;

struct TokenSampler {
    SamplingRules rules;
    int32_t choices;
    int64_t draws;
    bool *has_appeared;
    Candidate *candidates;
};

TokenSampler *token_sampler_new(SamplingRules rules, int32_t choices)
{
    TokenSampler sampler = {rules, choices, .has_appeared = g_new0(bool, choices),
                            .candidates = g_new(Candidate, choices)};

    return g_memdup2(&sampler, sizeof sampler);
}

void token_sampler_free(TokenSampler *sampler)
{
    g_free(sampler->has_appeared);
    g_free(sampler->candidates);
    g_free(sampler);
}

void token_sampler_note(TokenSampler *sampler, int32_t id)
{
    sampler->has_appeared[id] = true;
}

static bool is_better(Candidate a, Candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

/* Candidates leave a heap best first, so that only those that are kept get sorted. */
static void sift_down(Candidate *heap, int32_t count, int32_t at)
{
    Candidate sinking = heap[at];

    for (int32_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_better(heap[child + 1], heap[child]);
        if (!is_better(heap[child], sinking))
            break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

static void make_heap(Candidate *heap, int32_t count)
{
    for (int32_t at = count / 2 - 1; at >= 0; at--)
        sift_down(heap, count, at);
}

/* It is left just after the smaller heap. */
static Candidate take_best(Candidate *heap, int32_t count)
{
    Candidate best = heap[0];

    heap[0] = heap[count - 1];
    sift_down(heap, count - 1, 0);
    return heap[count - 1] = best;
}

typedef struct {
    Candidate *candidates;
    int32_t count;
    double highest_logit, temperature;
} Pool;

static double weight_in(const Pool *pool, Candidate candidate)
{
    return exp((candidate.logit - pool->highest_logit) / pool->temperature);
}

static double total_weight(const Pool *pool)
{
    double total = 0;

    for (int32_t i = 0; i < pool->count; i++)
        total += weight_in(pool, pool->candidates[i]);
    return total;
}

/* Keeps the best until there are `most` or they weigh `enough`, and at least one. */
static void keep_best(Pool *pool, int64_t most, double enough)
{
    int32_t left = pool->count;
    double weight = 0;

    make_heap(pool->candidates, pool->count);
    do
        weight += weight_in(pool, take_best(pool->candidates, left--));
    while (left > 0 && pool->count - left < most && weight < enough);
    pool->candidates += left;
    pool->count -= left;
}

static Candidate draw(TokenSampler *sampler, Candidate best)
{
    const SamplingRules *rules = &sampler->rules;
    Pool pool = {sampler->candidates, sampler->choices, best.logit, rules->temperature};
    RandomKey bits = random_derive(random_root(rules->seed, RANDOM_TOKENS), sampler->draws++);

    if (rules->top_k > 0)
        keep_best(&pool, rules->top_k, INFINITY);
    if (rules->top_p < 1)
        keep_best(&pool, pool.count, rules->top_p * total_weight(&pool));

    double mark = (double)(bits >> 11) * 0x1p-53 * total_weight(&pool), weight = 0;

    for (int32_t i = 0; i < pool.count; i++) {
        weight += weight_in(&pool, pool.candidates[i]);
        if (weight > mark)
            return pool.candidates[i];
    }
    return best;
}

int32_t token_sampler_next(TokenSampler *sampler, const float *logits)
{
    float penalty = (float)sampler->rules.repetition_penalty;
    Candidate best = {0, -INFINITY};

    for (int32_t id = 0; id < sampler->choices; id++) {
        Candidate candidate = {id, logits[id]};

        if (sampler->has_appeared[id])
            candidate.logit = candidate.logit < 0 ? candidate.logit * penalty : candidate.logit / penalty;
        sampler->candidates[id] = candidate;
        best = is_better(candidate, best) ? candidate : best;
    }

    int32_t chosen = (sampler->rules.samples ? draw(sampler, best) : best).id;

    token_sampler_note(sampler, chosen);
    return chosen;
}
