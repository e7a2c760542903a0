#include "syncset/base/open_files.h"

#include <sys/resource.h>

static struct rlimit inherited;

int64_t open_files_raise(void)
{
    if (!inherited.rlim_max)
        getrlimit(RLIMIT_NOFILE, &inherited);

    struct rlimit raised = {inherited.rlim_max, inherited.rlim_max};
    return (int64_t)(setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised : inherited).rlim_cur;
}

void open_files_restore(void)
{
    if (inherited.rlim_max)
        setrlimit(RLIMIT_NOFILE, &inherited);
}
