/* The agent with all that it needs to run on a bare node: its libraries, libc and the loader. */
#pragma once

#include <stdint.h>

#include "syncset/error.h"

#define BUNDLE_LOADER "ld.so"
#define BUNDLE_PROGRAM "spin-agent"

typedef struct {
    char *name;
    GMappedFile *contents;
} BundleFile;

typedef struct {
    char *id;         /* differs between builds */
    GPtrArray *files; /* BundleFile */
    int64_t bytes;
} Bundle;

/* Made at the first call, from any thread, and kept: all nodes get one build, even across an upgrade on disk. */
const Bundle *bundle_get(const char *agent_path, GError **error);
