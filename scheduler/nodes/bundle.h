/* The agent with all that it needs to run on a bare node: its libraries, libc and the loader. */
#pragma once

#include <stdint.h>

#include "syncset/base/error.h"

#define BUNDLE_LOADER "ld.so"
#define BUNDLE_PROGRAM "spin-agent"

typedef struct {
    char *name;
    GMappedFile *contents;
} BundleFile;

typedef struct {
    GPtrArray *files; /* BundleFile */
    int64_t bytes;
} Crate;

typedef struct {
    char *id; /* differs between builds */
    Crate agent;
    /* Only for nodes with GPUs: the CUDA module, if it was built, and the parts of libc that NVIDIA's libraries name.
     */
    Crate cuda;
    char *system_loader; /* where machines of this architecture keep theirs */
} Bundle;

/* Made at the first call, from any thread, and kept: all nodes get one build, even across an upgrade on disk. */
const Bundle *bundle_get(const char *agent_path, GError **error);
