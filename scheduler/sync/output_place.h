/* Where one attempt of a command keeps its output on the controller's machine. */
#pragma once

#include "syncset/base/listing.h"

/* The folders in superseded/ that hold what Spin has set aside start with this. */
#define ASIDE_PREFIX "superseded/attempt-"

typedef struct {
    char *output_dir;
    char *aside;      /* It is in superseded/, and has a folder for each node whose files have lost a clash. */
    char *replaced;   /* This folder in `aside` gets what was in the way and was not the command's own. */
    bool is_leftover; /* The attempt is over, so all its files go to `aside`. */
    /* This folder in $SPIN_HOME has listings of the earlier output and of what each node has delivered. */
    char *records;
    char *inputs;    /* This is the listing of the job's `files`. It may be NULL. */
    GStrv nodes;     /* They are in the order of their ranks. */
    char *work_name; /* The working folder comes home to this folder of output_dir, or to WORK_TREE if it is NULL. */
} OutputPlace;
