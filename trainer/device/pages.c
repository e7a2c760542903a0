#include "trainer/device/pages.h"

#include <sys/mman.h>

#include "trainer/device/matrix.h"

/* Whole huge pages are aligned by the kernel, or lose at most one at each end. */
static size_t mapped_bytes(size_t bytes)
{
    return bytes < HUGE_PAGE_BYTES ? MAX(bytes, 1) : (size_t)round_up((int64_t)bytes, HUGE_PAGE_BYTES);
}

void *pages_map(size_t bytes, GError **error)
{
    void *pages = mmap(NULL, mapped_bytes(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages == MAP_FAILED) {
        g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
        fail_errno(error, "cannot allocate %s of memory", size);
        return NULL;
    }
    if (bytes >= HUGE_PAGE_BYTES)
        madvise(pages, mapped_bytes(bytes), MADV_HUGEPAGE);
    return pages;
}

void pages_unmap(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, mapped_bytes(bytes));
}
