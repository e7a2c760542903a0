/* How far output_dir is behind what the ranks have saved. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t steps;        /* The newest save is so far ahead of output_dir's latest checkpoint. */
    int64_t saves, bytes; /* These count the whole saves that are on nodes, and not yet in output_dir. */
} Backlog;
