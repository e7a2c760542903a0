/* `spec.sweep`: one document that stands for a job for each combination of some values. */
#pragma once

#include "syncset/spec/document.h"

enum {
    MAX_SWEEP_MEMBERS = 1000
};

typedef struct {
    const YamlNode *root; /* the document, with the member's name and values and without `sweep` */
    json_t *membership;   /* {"of": the sweep's name, "values": {field: value as typed}} */
} SweepMember;

typedef bool (*MemberReader)(const SweepMember *member, void *data);

/* A member as `get` prints it, with {of, values}, is none. */
bool document_is_sweep(const Document *document);
/* The last field's values change fastest. */
bool sweep_expand(const Document *document, MemberReader read_member, void *data);
