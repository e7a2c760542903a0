/* Byte-pair encoding over bytes. A Bpe is immutable and shared; each thread merges with a BpeWorker of its own. */
#pragma once

#include "trainer/tokenizer/component.h"

typedef struct Bpe Bpe;

/* From tokenizer.json's `model`. */
Bpe *bpe_new(const json_t *model, GError **error);
void bpe_free(Bpe *bpe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bpe, bpe_free)

/* One more than the highest id. */
int32_t bpe_size(const Bpe *bpe);
/* How many of the bytes that UTF-8 uses are left out of a text because no token, not even an unknown one, fits. */
int bpe_lost_bytes(const Bpe *bpe);
/* True if no token can ever span these two bytes. */
bool bpe_never_joins(const Bpe *bpe, uint8_t left, uint8_t right);

typedef struct BpeWorker BpeWorker;

BpeWorker *bpe_worker_new(const Bpe *bpe);
void bpe_worker_free(BpeWorker *worker);
/* Appends the word's tokens to `ids` (int32_t), in O(n log n). */
void bpe_encode(BpeWorker *worker, Text word, GArray *ids);
