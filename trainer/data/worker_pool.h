/* Does tasks on several threads, each with its own Encoder, and hands them back in the order they were given. */
#pragma once

#include "trainer/tokenizer/tokenizer.h"

typedef struct Lanes Lanes;
typedef void (*LaneWork)(void *task, Encoder *encoder);

/* A thread starts with its first task. */
Lanes *lanes_new(const Tokenizer *tokenizer, int threads, LaneWork work);
/* Every task must have been taken back. */
void lanes_free(Lanes *lanes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lanes, lanes_free)

void lanes_give(Lanes *lanes, void *task);
/* True once every thread has a task in hand and one waiting: more would only cost memory. */
bool lanes_are_full(const Lanes *lanes);
/* Waits for the oldest task; NULL if there is none. */
void *lanes_take(Lanes *lanes);
