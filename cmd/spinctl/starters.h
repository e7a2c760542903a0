/* What `init` writes. In a spec, @NAME@, @MODEL@, @DATA@ and @SSH@ stand for the user's choices. */
#pragma once

typedef struct {
    const char *first, *second;
} Phrase;

/* Made-up data: a row for each subject with each predicate. */
typedef struct {
    const char *extension, *header;
    const char *row; /* @1@ and @2@ are the subject's two phrases, and @3@ and @4@ the predicate's */
    const Phrase *subjects, *predicates;
} Sample;

typedef struct {
    const char *name, *summary; /* A NULL name ends the table. */
    const char *schema, *spec;
    const char *model;    /* The default, or NULL if the workload takes no model. */
    const Sample *sample; /* The default, or NULL if it takes no data. */
} Starter;

extern const Starter starters[];
