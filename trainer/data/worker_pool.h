/* Does tasks on several threads, each with its own Encoder, and hands them back in the order they were given. */
#pragma once

#include "trainer/tokenizer/tokenizer.h"

typedef struct WorkerPool WorkerPool;
typedef void (*TaskFunction)(void *task, Encoder *encoder);

/* A thread starts with its first task. */
WorkerPool *worker_pool_new(const Tokenizer *tokenizer, int threads, TaskFunction work);
/* Every task must have been taken back. */
void worker_pool_free(WorkerPool *pool);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WorkerPool, worker_pool_free)

void worker_pool_submit(WorkerPool *pool, void *task);
/* Returns true once every thread has a task in hand and one waiting: more would only cost memory. */
bool worker_pool_is_full(const WorkerPool *pool);
/* Waits for the oldest task; NULL if there is none. */
void *worker_pool_next_result(WorkerPool *pool);
