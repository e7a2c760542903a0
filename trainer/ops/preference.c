/*
 * The head and the loss of DPO. An answer's gradient is that of its cross-entropy times a factor, which is known only
 * once the whole pair is scored. A frozen head therefore goes backward at once, and the gradient of its input is scaled
 * afterwards. A head that trains needs the factors first, so it computes all chunks but the last a second time.
 */
#include "trainer/ops/head.h"
#include "trainer/ops/pairs.h"

/* All of these are of the scored tokens alone. */
typedef struct {
    HeadChunks chunks;
    const int32_t *targets;
    Score *token_scores, *ignored_total;
    float *factors;
} Scoring;

static bool head_trains(const Linear *head)
{
    return weight_trains(head->weight) || weight_trains(head->bias) || head->weight->trained_rows.values;
}

static int64_t count_from(const Scoring *s, int64_t first)
{
    return MIN(s->chunks.tokens, s->chunks.x.rows - first);
}

/* With `wants_gradient`, it returns the gradient of the logits, without the factors. */
static Matrix score_chunk(Tape *t, const Scoring *s, int64_t first, bool wants_gradient)
{
    Matrix logits = head_chunk_logits(t, &s->chunks, first, count_from(s, first));

    LAUNCH(t, cross_entropy,
           &(CrossEntropyArgs){logits, s->targets + first, wants_gradient ? t->pass.loss_scale : 0,
                               s->token_scores + first, s->ignored_total});
    return logits;
}

/* The rows of `m` are the tokens from `first` on. Those of the padding are zero already. */
static void apply_factors(Tape *t, const Scoring *s, Matrix m, int64_t first)
{
    int64_t count = CLAMP(t->pass.pairs->n_scored - first, 0, m.rows);

    LAUNCH(t, scale_rows, &(ScaleRowsArgs){matrix_rows(m, 0, count), s->factors + first});
}

static void score_pairs(Tape *t, const Scoring *s, const Rows *rows)
{
    const Pairs *pairs = t->pass.pairs;
    const PreferenceLoss *loss = t->pass.preference;

    LAUNCH(t, preference,
           &(PreferenceArgs){s->token_scores, pairs->scored_starts, pairs->reference, rows->count / 2, loss->beta,
                             loss->is_ipo, loss->logps ? loss->logps + rows->first : NULL, s->factors, t->pass.score,
                             loss->score});
}

void preference_loss(Tape *t, const Linear *head, Tensor *x, const int32_t *targets)
{
    Scoring s = {head_chunks_begin(t, head, x), targets};
    bool waits_for_factors = t->pass.training && head_trains(head), goes_back = t->pass.training && !waits_for_factors;
    int64_t chunk = s.chunks.tokens, last = MAX(s.chunks.x.rows - 1, 0) / chunk * chunk;
    Matrix dlogits = {0};

    s.token_scores = tape_take(t, (t->token_capacity + 1) * sizeof(Score));
    s.ignored_total = s.token_scores + t->token_capacity;
    s.factors = tape_take(t, t->token_capacity * sizeof(float));
    for (int64_t first = 0; first <= last; first += chunk) {
        dlogits = score_chunk(t, &s, first, goes_back || (waits_for_factors && first == last));
        if (goes_back)
            head_chunk_backward(t, &s.chunks, first, dlogits);
    }
    score_pairs(t, &s, x->rows);
    if (goes_back)
        apply_factors(t, &s, s.chunks.dx, 0);
    for (int64_t first = last; waits_for_factors && first >= 0; first -= chunk) {
        dlogits = first == last ? dlogits : score_chunk(t, &s, first, true);
        apply_factors(t, &s, dlogits, first);
        head_chunk_backward(t, &s.chunks, first, dlogits);
    }
    tape_release(t, s.token_scores);
    tape_release(t, s.factors);
    head_chunks_end(t, &s.chunks);
}
