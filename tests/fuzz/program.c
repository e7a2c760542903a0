/* The start of a program that did not run: a #! line, or ELF headers. */
#include <sys/mman.h>

#include "agent/process/program.h"
#include "syncset/base/files.h"
#include "tests/fuzz/support/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_auto(Fd) file = memfd_create("program", 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", file);

    g_assert_true(write_fully(file, data, bytes, path, NULL));

    g_autofree char *fault = program_fault(path, "/nonexistent", EXIT_NOT_RUNNABLE);
    g_assert_true(!fault || strstr(fault, path));
    return 0;
}
