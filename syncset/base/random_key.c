#include "syncset/base/random_key.h"

#include <unistd.h>

#include "syncset/base/common.h"

char *random_key(void)
{
    guint64 words[4];

    if (getentropy(words, sizeof words) != 0)
        g_error("the kernel gives no random bytes: %s", g_strerror(errno));
    return g_strdup_printf("%016lx%016lx%016lx%016lx", words[0], words[1], words[2], words[3]);
}
